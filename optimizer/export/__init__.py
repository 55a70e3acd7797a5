"""The graph after any step as a whole ONNX model."""
