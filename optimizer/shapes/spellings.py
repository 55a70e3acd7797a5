"""Reads the sizes of inputs in the spellings of onnxsim, onnxslim, trtexec and OpenVINO."""

from __future__ import annotations

import re

DYNAMIC = -1  # in place of a size that stays as the model has it
ONLY_INPUT = ""  # in place of the name, for a model with one input

_SIZE = r"(?:[0-9]{1,18}|-1|\?|None)"
_SIZES = rf"{_SIZE}(?:(?:\s*[,xX×]\s*|\s+){_SIZE})*"
_SHAPE = rf"(?:[\[(]\s*(?:{_SIZES}\s*,?\s*)?[\])]|{_SIZES}|scalar|$)"
# A name may hold any character, so it ends at the first separator that a whole shape follows.
_NAMED = (
    rf"""(?s)(?:(?P<quote>['"])(?P<quoted>.+?)(?P=quote)|(?P<name>.+?))\s*(?:[:=]\s*|(?=\[))"""
    rf"(?P<shape>{_SHAPE})(?:[\s,;]+|$)"
)
_BARE = rf"{_SHAPE}[\s,;]*"


def read_sizes(text: str) -> tuple[int, ...] | None:
    """As in `1,3,-1`, `1x3x?` or `[1, 3, None]`."""
    if not re.fullmatch(_BARE, text.strip()):
        return None
    return tuple(int(size) if size.isdigit() else DYNAMIC for size in re.findall(_SIZE, text))


def read_shapes(text: str) -> list[tuple[str, tuple[int, ...]]] | None:
    """As in `x=1,3`, `'input:0':1x3,mask:1x4`, or sizes alone."""
    rest, shapes = text.strip(), []
    if rest and (sizes := read_sizes(rest)) is not None:
        return [(ONLY_INPUT, sizes)]
    while found := re.match(_NAMED, rest):
        shapes.append((found["quoted"] or found["name"], read_sizes(found["shape"]) or ()))
        rest = rest[found.end() :]
    return shapes if shapes and not rest else None
