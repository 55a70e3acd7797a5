"""Where the time goes in onnxruntime, before and after."""
