"""From a checkpoint to an ONNX file and an engine, and proof that they agree. Only the first step needs torch."""
