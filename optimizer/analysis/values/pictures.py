"""An image-like tensor as one picture for each channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from optimizer.ir.tensor import Array

NOT_FINITE = 255  # the level of NaN and infinity; numbers get 0 to 254


@dataclass(frozen=True)
class Tile:
    levels: Array  # uint8 [height, width], or [height, width, 3]
    least: float | None
    most: float | None


def planes(shape: tuple[int, ...], channels_last: bool) -> tuple[int, int, int] | None:
    """Channels, height and width, if the tensor can be read as images in this layout."""
    if len(shape) not in (3, 4) or 0 in shape:
        return None
    a, b, c = shape[-3:]
    channels, height, width = (c, a, b) if channels_last else (a, b, c)
    return (channels, height, width) if min(height, width) > 1 else None


def is_channels_last(shape: tuple[int, ...]) -> bool:
    """A guess: height and width are more alike than either is to the number of channels."""
    if not (planes(shape, True) and planes(shape, False)):
        return bool(planes(shape, True))
    a, b, c = np.log(shape[-3:])
    return bool(abs(a - b) < abs(b - c))


def channels_of(array: Array, channels_last: bool) -> Array:
    """[channels, height, width] of the first item in the batch."""
    image = array[0] if array.ndim == 4 else array
    return np.moveaxis(image, -1, 0) if channels_last else image


def tile(plane: Array, longest: int) -> Tile:
    """Spread over its own range. Of a larger plane, each pixel shows the greatest magnitude of a block."""
    numbers = np.asarray(plane, np.float64)
    finite = numbers[np.isfinite(numbers)]
    least, most = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    for axis in (0, 1):
        if (size := numbers.shape[axis]) > longest:
            starts = np.arange(0, size, -(-size // longest))
            low, high = np.minimum.reduceat(numbers, starts, axis), np.maximum.reduceat(numbers, starts, axis)
            numbers = np.where(-low > high, low, high)
    with np.errstate(all="ignore"):
        # In halves, since the ends of float64 are further apart than it can say.
        shares = (numbers / 2 - (least or 0) / 2) / ((most or 0) / 2 - (least or 0) / 2 or 1)
        levels = np.where(np.isfinite(numbers), np.round(shares * (NOT_FINITE - 1)), NOT_FINITE)
    return Tile(levels.astype(np.uint8), least, most)
