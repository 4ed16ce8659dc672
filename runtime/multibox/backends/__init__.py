"""What executes a network: ONNX Runtime, OpenVINO or TensorRT."""
