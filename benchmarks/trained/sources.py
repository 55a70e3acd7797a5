"""Fetches or exports the trained models: `python sources.py FOLDER NAME...`.

It is run by path, perhaps by another Python, and imports nothing of ours. It writes NAME.onnx, seeded
inputs in NAME.npz, and real ones in NAME-samples/ for the models that get quantized.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Source(NamedTuple):
    repository: str
    inputs: dict[str, Any]
    file: str = ""  # where the publisher has ONNX
    loader: str = "AutoModel"  # a class of transformers
    part: str = ""  # the submodule to export
    outputs: tuple[str, ...] = ("last_hidden_state",)


def _noise(*shape: int) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _tokens(count: int, vocabulary: int) -> Any:
    return np.random.default_rng(0).integers(1, vocabulary, (1, count), np.int64)


# The last tokens are padding, so that a fault in the mask shows.
_TEXT = {"input_ids": _tokens(64, 30000), "attention_mask": (np.arange(64)[None] < 56).astype(np.int64)}
_IMAGE = {"pixel_values": _noise(1, 3, 224, 224)}
# With both scales of its noise at 0, Piper gives the same sound each time.
_SPEECH = {
    "input": _tokens(16, 130),
    "input_lengths": np.array([16], np.int64),
    "scales": np.array([0, 1, 0], np.float32),
}

SOURCES = {
    "minilm": Source(
        "Xenova/all-MiniLM-L6-v2", _TEXT | {"token_type_ids": np.zeros((1, 64), np.int64)}, "onnx/model.onnx"
    ),
    "piper": Source("rhasspy/piper-voices", _SPEECH, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "whisper": Source("openai/whisper-tiny", {"input_features": _noise(1, 80, 3000)}, part="encoder"),
    "t5": Source("google-t5/t5-small", _TEXT, loader="T5EncoderModel"),
    "dinov2": Source("facebook/dinov2-small", _IMAGE),
    "resnet": Source(
        "microsoft/resnet-50", _IMAGE, loader="AutoModelForImageClassification", outputs=("logits",)
    ),
    "detr": Source(
        "facebook/detr-resnet-50",
        {"pixel_values": _noise(1, 3, 256, 320)},
        loader="AutoModelForObjectDetection",
        outputs=("logits", "pred_boxes"),
    ),
}
QUANTIZED = ("minilm", "dinov2", "resnet")
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry", "hubble_deep_field")
_SAMPLES = 12


def photographs() -> Iterator[dict[str, Any]]:
    """Two squares of each of scikit-image's own, normalized as for ImageNet."""
    from skimage import data, transform

    for name in _PHOTOGRAPHS:
        image = getattr(data, name)()
        side = min(image.shape[:2]) * 3 // 4
        for square in (image[:side, :side], image[-side:, -side:]):
            pixels = (transform.resize(square, (224, 224)) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
            yield {"pixel_values": pixels.transpose(2, 0, 1)[None].astype(np.float32)}


def passages(source: Source) -> Iterator[dict[str, Any]]:
    """Of Python's own help. None is padded: a quantizer would spend all its range on the mask's -3e38."""
    from pydoc_data.topics import topics

    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(source.repository)
    for name in [name for name in sorted(topics) if len(topics[name]) > 1000][:_SAMPLES]:
        tokens = tokenizer(topics[name], truncation=True, max_length=64, return_token_type_ids=True)
        yield {key: np.array([tokens[key]], np.int64) for key in source.inputs}


def export(source: Source, path: Path) -> None:
    import torch
    import transformers

    class Positional(torch.nn.Module):
        """The exporter passes inputs by position, and takes a tuple back."""

        def __init__(self) -> None:
            super().__init__()
            whole = getattr(transformers, source.loader).from_pretrained(source.repository)
            self.model = whole.get_submodule(source.part)

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            result = self.model(**dict(zip(source.inputs, inputs, strict=True)))
            return tuple(result[name] for name in source.outputs)

    with torch.no_grad():
        torch.onnx.export(
            Positional().eval(),
            tuple(map(torch.from_numpy, source.inputs.values())),
            path,
            input_names=list(source.inputs),
            output_names=source.outputs,
            opset_version=17,
            dynamo=False,
        )


def main(folder: str, *names: str) -> None:
    from huggingface_hub import hf_hub_download

    for name in names:
        source, unfinished = SOURCES[name], Path(folder, f"{name}.part")
        if name in QUANTIZED:
            samples = list(photographs() if "pixel_values" in source.inputs else passages(source))
            Path(folder, f"{name}-samples").mkdir(exist_ok=True)
            for number, sample in enumerate(samples):
                np.savez(Path(folder, f"{name}-samples", f"{number:02}.npz"), **sample)
        if unfinished.with_suffix(".onnx").exists():
            continue
        if source.file:
            shutil.copyfile(hf_hub_download(source.repository, source.file), unfinished)
        else:
            export(source, unfinished)
        np.savez(unfinished.with_suffix(".npz"), **source.inputs)
        unfinished.replace(unfinished.with_suffix(".onnx"))


if __name__ == "__main__":
    main(*sys.argv[1:])
