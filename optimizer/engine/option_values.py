"""Checks each option's value, and brings it to one canonical form.

`--help` loads this file, so onnx and the engine are imported only where a value needs them.
"""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from optimizer.errors import InputError, unknown
from optimizer.shapes.spellings import DYNAMIC, ONLY_INPUT, read_shapes, read_sizes
from optimizer.targets import keys

OLDEST_GOAL = 11  # of a conversion to another opset
Parser = Callable[[str, Any], Any]  # (flag, value as given) -> value as `Options` holds it


def items(value: Any) -> list[Any]:
    """One value counts as a list of one."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]


def _split(value: Any) -> list[Any]:
    parts = (part for item in items(value) for part in (item.split(",") if isinstance(item, str) else [item]))
    stripped = (part.strip() if isinstance(part, str) else part for part in parts)
    return [part for part in stripped if part != ""]


def names(flag: str, value: Any) -> tuple[str, ...]:
    parts = _split(value)
    if not all(isinstance(name, str) for name in parts):
        raise InputError(f"{flag} takes names, not {value!r}")
    return tuple(dict.fromkeys(parts))


def tensors(flag: str, value: Any, what: str = "names of tensors") -> tuple[str, ...]:
    """Not split, since only the model can tell whether a comma is part of a name."""
    if not all(isinstance(name, str) and name.strip(", ") for name in items(value)):
        raise InputError(f"{flag} takes {what}, not {value!r}")
    return tuple(dict.fromkeys(items(value)))


def nodes(flag: str, value: Any) -> tuple[str, ...]:
    return tensors(flag, value, "names of nodes")


def assignments(flag: str, value: Any) -> tuple[str, ...]:
    """Each as NAME=VALUE. Only the model can tell which equals sign ends the name."""
    if isinstance(value, Mapping):
        value = [f"{name}={_spelled(given)}" for name, given in value.items()]
    return tensors(flag, value, "text such as a=b, or a mapping")


def _spelled(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    return f"[{','.join(map(_spelled, value))}]" if isinstance(value, list | tuple) else str(value)


def batch(flag: str, value: Any) -> int | str:
    if isinstance(value, str) and value.strip().isidentifier():
        return value.strip()
    if not (size := _as_int(value)) or not 0 < size < 1 << 31:
        raise InputError(f"{flag} takes a size from 1 up, or a name such as n for any size, not {value!r}")
    return size


def operators(flag: str, value: Any) -> tuple[str, ...]:
    import onnx

    for name in names(flag, value):
        if not (name.isascii() and onnx.defs.has(name)):
            standard = sorted(schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
            raise unknown("operator", name, standard, f"{flag} takes standard ONNX operators")
    return names(flag, value)


def _as_int(value: Any) -> int | None:
    """Digits and numpy's integers count too."""
    is_digits = isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value)
    is_integer = isinstance(value, Integral) and not isinstance(value, bool) and int(value) < 1 << 63
    return int(value) if is_digits or is_integer else None


def whole(least: int) -> Parser:
    def parse(flag: str, value: Any) -> Any:
        try:
            return keys.whole(least)(_as_int(value))
        except keys.WrongValue as error:
            raise InputError(f"{flag} takes {error.wanted}, not {value!r}") from None

    return parse


def opset(flag: str, value: Any) -> int:
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if _as_int(value) not in range(OLDEST_GOAL, newest + 1):
        span = f"from {OLDEST_GOAL} to {newest}, the newest that onnx {onnx.__version__} knows"
        raise InputError(f"{flag} takes a whole number {span}, not {value!r}")
    return int(value)


def steps(flag: str, value: Any) -> tuple[int, ...]:
    return tuple(sorted({whole(1)(flag, step) for step in _split(value)}))


def switch(flag: str, value: Any) -> bool:
    if value not in (True, False):
        raise InputError(f"{flag} is either True or False, not {value!r}")
    return bool(value)


def choice(choices: tuple[str, ...]) -> Parser:
    return lambda flag, value: keys.one_of(flag, choices)(str(value))


def _sizes(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, str):
        return read_sizes(value)
    sizes = [read_sizes(str(size)) or () for size in items(value)]
    return tuple(size[0] for size in sizes) if all(len(size) == 1 for size in sizes) else None


def shapes(flag: str, value: Any) -> dict[str, tuple[int, ...]]:
    def unreadable(given: Any) -> InputError:
        advice = f"write the input's name and whole sizes, as in x=1,3,224,224; {DYNAMIC} leaves one dynamic"
        return InputError(f"{flag} cannot read {given!r}; {advice}")

    parts = items(value)
    if parts and not isinstance(value, Mapping) and not any(isinstance(item, str) for item in parts):
        value = {ONLY_INPUT: parts}
    pairs: list[tuple[str, tuple[int, ...]]] = []
    if isinstance(value, Mapping):
        for name, given in value.items():
            if not isinstance(name, str) or given is None or (sizes := _sizes(given)) is None:
                raise unreadable(f"{name}={given}" if name else given)
            pairs.append((name, sizes))
    else:
        for text in parts:
            if (read := read_shapes(str(text))) is None:
                raise unreadable(text)
            pairs += read
    pins: dict[str, tuple[int, ...]] = {}
    for name, shape in pairs:
        if pins.setdefault(name, shape) != shape:
            raise InputError(f"{flag} gives two shapes for {name or 'one input'!r}; keep one, or name each")
    if ONLY_INPUT in pins and len(pins) > 1:
        raise InputError(f"{flag} gives several shapes, so each needs its input's name, as in x=1,3")
    return pins


def instances(flag: str, value: Any, what: str, *types: type) -> tuple[Any, ...]:
    given = tuple(items(value))
    for item in given:
        if not isinstance(item, types):
            raise InputError(f"{flag} takes {what}, not {item!r}")
    return given


def rules(flag: str, value: Any) -> tuple[Any, ...]:
    from optimizer.engine.rule import Rule, RuleText

    what = "rule files, or functions marked with @passlens.rule"
    return instances(flag, value, what, str, os.PathLike, Rule, RuleText)


def passes(flag: str, value: Any) -> tuple[Any, ...]:
    from optimizer.engine.rule import Pass

    return instances(flag, value, "passlens.Pass objects", Pass)


def target(flag: str, value: Any) -> Any:
    """A file is read here and never again, so that editing it cannot change a run."""
    from optimizer.targets.reading import read_target
    from optimizer.targets.target import Target

    if not isinstance(value, str | os.PathLike | Target):
        raise InputError(f"{flag} takes the name of a target or a .toml file, not {value!r}")
    return value if isinstance(value, Target) else read_target(value)


def feeds(flag: str, value: Any) -> tuple[Any, ...]:
    """The samples, each a path or arrays by name. A folder stands for its .npz files, by name."""
    samples: list[Any] = []
    for given in [value] if isinstance(value, Mapping) else items(value):
        if isinstance(given, Mapping):
            samples.append(dict(given))
        elif not isinstance(given, str | os.PathLike):
            raise InputError(f"{flag} takes .npz files or arrays by name, not {type(given).__name__}")
        elif os.path.isdir(given):
            files = sorted(glob.glob(os.path.join(glob.escape(os.fspath(given)), "*.[nN][pP][zZ]")))
            if not files:
                raise InputError(f"{flag} finds no .npz file in {given}; write each sample with numpy.savez")
            samples += files
        elif os.path.isfile(given):
            samples.append(given)
        else:
            raise InputError(f"{flag} takes an .npz file or a folder, and there is none at {str(given)!r}")
    if not samples:
        raise InputError(f"{flag} was given no sample; leave it out for seeded inputs")
    return tuple(samples)


def tolerance(flag: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{flag} takes a number from 0 up, such as 1e-3, not {value!r}")
    return number
