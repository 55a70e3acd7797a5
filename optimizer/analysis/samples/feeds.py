"""Elements for a model's inputs: drawn from a seed, or the user's own."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from optimizer.analysis.samples.ports import Port
from optimizer.analysis.samples.roles import InputRole
from optimizer.errors import InputError
from optimizer.ir.tensor import Array, is_known_type, numpy_type
from optimizer.runtimes.runtime import Feeds


class Style(Enum):
    """The distribution to draw from. Later ones are for models that reject the earlier, or return NaN."""

    VARIED = auto()
    POSITIVE = auto()
    ZERO_INTEGERS = auto()


def can_draw(port: Port) -> bool:
    return is_known_type(port.dtype) and numpy_type(port.dtype).kind in "fiub"


def draw(port: Port, role: InputRole, shape: tuple[int, ...], style: Style, turn: int, rng: Any) -> Array:
    """`turn` counts the runs of one check, so that a switch is tried in more than one position."""
    dtype = numpy_type(port.dtype)
    is_switch = all(size == 1 for size in shape)
    if dtype.kind == "f" and role.limit is None:
        drawn = rng.normal(0, 1 + turn, shape) if style is Style.VARIED else rng.uniform(0.1, 0.9, shape)
    elif style is not Style.VARIED:
        drawn = np.full(shape, style is Style.POSITIVE and role.limit != 1)
    elif role.limit is not None:
        drawn = rng.integers(
            0, min(role.limit, np.iinfo(dtype).max) if dtype.kind in "iu" else role.limit, shape
        )
    elif is_switch and (dtype.kind == "b" or role.choices):
        first = role.choices[0] if role.choices else 1
        positions = list(dict.fromkeys([first, *role.choices, first // 2 if first else 1]))
        drawn = np.full(shape, positions[turn % len(positions)])
    elif dtype.kind == "b" or role.is_mask:
        drawn = _mask(shape, rng)
    elif dtype.itemsize == 1:
        drawn = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
    else:
        drawn = rng.integers(1, 6, shape)  # fit for a count, a size or a divisor
    return np.asarray(drawn).astype(dtype)


def _mask(shape: tuple[int, ...], rng: Any) -> Array:
    """Ones, then padding. No row is all padding, which would give a Softmax nothing to work on."""
    if not shape or shape[-1] < 2:
        return np.ones(shape)
    length = shape[-1]
    return np.arange(length) < rng.integers((length + 1) // 2, length, (*shape[:-1], 1))


def nudged(feeds: Feeds) -> Feeds:
    """With each float moved to a neighbouring one, which is what rounding does."""
    rng = np.random.default_rng(0)

    def nudge(array: Array) -> Array:
        towards = np.where(rng.random(array.shape) < 0.5, -np.inf, np.inf).astype(array.dtype)
        # Whole numbers are exact, and may be indices.
        return np.where(array == np.round(array), array, np.nextafter(array, towards))

    return {name: nudge(array) if array.dtype.kind == "f" else array for name, array in feeds.items()}


class FromFile(dict[str, Array]):
    """One sample, which remembers the name of its file."""

    file = ""


def read_samples(
    sources: Sequence[Any], required: Mapping[str, Port], optional: Mapping[str, Port]
) -> list[Feeds]:
    """The user's inputs, as `Options.inputs` holds them: each the path of an .npz file, or arrays by name."""
    samples: list[Feeds] = []
    for number, source in enumerate(sources, 1):
        arrays = source if isinstance(source, Mapping) else read_npz(source)
        which = f" ({getattr(arrays, 'file', '') or f'sample {number}'})" if len(sources) > 1 else ""
        samples.append(_feeds(arrays, f"--inputs{which}", required, optional))
    return samples


def _feeds(
    arrays: Mapping[str, Any], subject: str, required: Mapping[str, Port], optional: Mapping[str, Port]
) -> Feeds:
    ports = {**optional, **required}
    takes = ", ".join(f"`{name}` {port}" for name, port in required.items()) or "no inputs"
    for name in arrays:
        if name not in ports:
            raise InputError(f"{subject} holds `{name}`, which is no input; the model takes {takes}")
    for name in required:
        if name not in arrays:
            raise InputError(f"{subject} lacks `{name}`; the model takes {takes}")
    return {name: _fitted(array, subject, ports[name]) for name, array in arrays.items()}


def read_npz(file: Any) -> FromFile:
    """From a path or an open file. Pickled arrays are refused, since loading one runs code."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else "the file"
    try:
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = FromFile({key: np.asarray(archive[key]) for key in archive.files})
        arrays.file = os.path.basename(name)
        return arrays
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}; check --inputs") from error
    except Exception as error:  # zipfile, each of its codecs and numpy's header parser have their own
        raise InputError(
            f"{name} is no .npz of plain arrays, or is damaged; write it with numpy.savez"
        ) from error


def _fitted(given: Any, subject: str, port: Port) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError):
        raise InputError(f"{subject} gives `{port.name}` no array; it is {port}") from None
    if not port.accepts(array.shape):
        raise InputError(f"{subject} gives `{port.name}` the shape {list(array.shape)}, but it is {port}")
    if (fitted := converted(array, port)) is None:
        raise InputError(f"{subject} gives `{port.name}` {array.dtype} values that do not fit {port}")
    return fitted


def converted(array: Array, port: Port) -> Array | None:
    """In the type of the port. Floats may be rounded, and other numbers must stay as they are."""
    if not can_draw(port):
        return array
    if array.dtype.kind not in "fiub":
        return None
    with np.errstate(all="ignore"):
        fitted = array.astype(numpy_type(port.dtype), copy=False)
    return fitted if fitted.dtype.kind == "f" or np.array_equal(fitted, array) else None
