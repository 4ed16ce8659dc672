"""What executes a network: ONNX Runtime or TensorRT."""
