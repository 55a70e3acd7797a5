"""What is known of onnxruntime, which every export must suit."""

# In later opsets it fails on an int8 Dequantize before a Transpose or Reshape, which passes need.
LAST_OPSET_FOR_INT8 = 20
