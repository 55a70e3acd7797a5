"""What is known of onnxruntime, which every export must suit."""
