"""LiteRT, which runs TFLite files: its built-in operators, and which of ONNX's they can stand for."""
