"""Back ends as data: what each takes, and on what conditions."""

# Each has a folder here, with its `target.toml`. `--help` reads this, and should not wait for onnx.
BUILT_IN = {
    "litert": "LiteRT (TFLite)",
    "onnxruntime": "onnxruntime",
    "openvino": "OpenVINO",
    "qnn": "Qualcomm NPU",
    "rknn": "Rockchip NPU",
}
