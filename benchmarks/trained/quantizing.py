"""Quantizes an export for Qualcomm's NPU by onnxruntime's recipe, and measures what that costs."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from optimizer.runtimes.runtime import Feeds


def quantized(path: Path, calibration: Sequence[Feeds]) -> Path:
    """With activations of 16 bits and weights of 8, each with one scale. Written once, beside `path`."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

    feeds = iter(calibration)

    class Reader(CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(feeds, None)

    made = path.with_stem(f"{path.stem}-a16w8")
    if not made.exists() or made.stat().st_mtime < path.stat().st_mtime:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            prepared, unfinished = Path(folder, "prepared.onnx"), Path(folder, "quantized.onnx")
            model = onnx.load(path)
            del model.metadata_props[:]  # the recipe raises on any, and onnxsim leaves some
            source = prepared if qnn_preprocess_model(model, prepared) else path
            config = get_qnn_qdq_config(source, Reader(), activation_type=QuantType.QUInt16)
            quantize(source, unfinished, config)
            os.replace(unfinished, made)
    return made


def first_outputs(path: Path, samples: Sequence[Feeds]) -> Any:
    """With the optimizer off, so that each Quantize rounds where the file has it."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    return np.stack([session.run(None, feeds)[0] for feeds in samples]).astype(np.float64)


def sqnr(expected: Any, found: Any) -> float:
    """In dB, over all samples."""
    return float(10 * np.log10(np.square(expected).sum() / np.square(found - expected).sum()))
