"""Reads a target file. A mistake is reported with the file, the key and the cause."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import onnx

from optimizer import limits
from optimizer.errors import InputError, one_line, unknown
from optimizer.phrases import listed
from optimizer.targets import BUILT_IN, fused, keys, named  # noqa: F401 (these fill the registry)
from optimizer.targets.conditions import Conditions
from optimizer.targets.litert import conditions as _litert  # noqa: F401
from optimizer.targets.qnn import conditions as _qnn  # noqa: F401
from optimizer.targets.registry import ONLY_FOR
from optimizer.targets.rknn import conditions as _rknn  # noqa: F401
from optimizer.targets.target import Target

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Described = TypeVar("_Described", Target, Conditions)
_OWN_KEYS = ("base", "takes", "lacks", "ops")


def read_target(given: str | os.PathLike[str]) -> Target:
    """A built-in one by its name, or else a file."""
    if isinstance(given, str) and given.strip().lower() in BUILT_IN:
        return built_in(given.strip().lower())
    path = Path(given)
    if not path.suffix and len(path.parts) <= 1 and not os.path.isfile(path):
        raise unknown("target", os.fspath(given), [*BUILT_IN, "or name a .toml file"])
    return replace(_read(path, Target(path.name)), name=path.name, path=os.fspath(given))


@cache
def built_in(name: str) -> Target:
    return _read(Path(__file__).with_name(name) / "target.toml", Target(name))


def _read(path: Path, blank: Target) -> Target:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limits.RULE_FILE_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the target file {str(path)[:300]!r}: {cause}") from None
    with _at(str(path)):
        if len(text) > limits.RULE_FILE_CHARACTERS:
            raise InputError("the file is too long for a target")
        try:
            document = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"this is not TOML: {one_line(error)}") from None
        if not document:
            raise InputError('the file is empty; start it with a line such as base = "qnn"')
        return _target(document, blank)


@contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{' '.join(place.split())[:300]}: {error}") from None


def _target(document: dict[str, Any], blank: Target) -> Target:
    target = replace(blank, takes_others="takes" not in document)
    if "base" in document:
        with _at("base"):
            base = built_in(keys.one_of("built-in target", BUILT_IN)(document["base"]))
        target = replace(base, name=blank.name, label="")
    target = _amended(target, document, _OWN_KEYS)
    # A file that sets only max_opset overrules what its base prefers.
    if "min_opset" in document and target.max_opset and document["min_opset"] > target.max_opset:
        raise InputError(f"min_opset {target.min_opset} is above max_opset {target.max_opset}; change one")
    _check_operators(target)
    if target.has_compiler and target.computes_in == "float32" and "computes_in" not in document:
        target = replace(target, computes_in="float16")  # as both vendors' compilers do
    with _at("computes_in"):
        target = target.on()
    with _at("chip"):
        target = target.on(document.get("chip"))
    with _at("takes"):
        taken = keys.operators(document.get("takes", []))
    with _at("lacks"):
        lacked = keys.operators(document.get("lacks", []))
        if both := [op for op in lacked if op in taken]:
            raise InputError(f"{both[0]} is also in takes; keep one")
    ops: dict[str, Conditions | None] = {**target.ops, **dict.fromkeys(taken, Conditions())}
    with _at("ops"):
        tables = keys.table(document.get("ops", {}))
    for heading, table in tables.items():
        with _at(f"[ops.{heading}]" if heading.isidentifier() else f'[ops."{heading}"]'):
            for op in keys.operators(heading):
                if op in lacked:
                    raise InputError(f"{op} is also in lacks; keep one")
                ops[op] = _amended(ops.get(op) or Conditions(), keys.table(table))
                _check_conditions(op, _amended(Conditions(), table))
            _check_operands(keys.operators(heading), _amended(Conditions(), table))
    return replace(target, ops=ops | dict.fromkeys(lacked), label=target.label or target.name)


def _amended(old: _Described, table: Mapping[str, Any], others: tuple[str, ...] = ()) -> _Described:
    readers: Mapping[str, Any] = {each.name: each.metadata for each in fields(old) if each.metadata}
    changes: dict[str, Any] = {}
    for name, given in table.items():
        if name in others:
            continue
        if name not in readers:
            if type(old) is Conditions and (name in _OWN_KEYS or name in Target.__annotations__):
                raise InputError(f"{name} is about the whole target; move it above the first [ops] table")
            raise unknown("key", name, [*others, *readers])
        with _at(name):
            value, before = readers[name]["read"](given), getattr(old, name)
        if readers[name]["adds"]:
            value = before | value if isinstance(value, dict) else tuple(dict.fromkeys(before + value))
        changes[name] = value
    return replace(old, **changes)


def _check_operators(target: Target) -> None:
    for op in target.last_axis:
        axis = onnx.defs.get_schema(op).attributes.get("axis") if onnx.defs.has(op) else None
        if axis is None or not (axis.required or axis.default_value.type):
            raise InputError(f"last_axis: {op} does not work along one `axis`, as Softmax does; leave it out")
    for op in filter(onnx.defs.has, target.layout_sensitive):
        if not onnx.defs.get_schema(op).min_input or op in ("If", "Loop", "Scan"):
            raise InputError(f"layout_sensitive: {op} has no image as its first input; leave it out")


def _check_conditions(op: str, conditions: Conditions) -> None:
    if conditions.max_rank is not None and conditions.min_rank > conditions.max_rank:
        raise InputError(
            f"min_rank {conditions.min_rank} is above max_rank {conditions.max_rank}; change one"
        )
    for key in ("unless", "fails_if"):
        for name in getattr(conditions, key):
            if op not in ONLY_FOR.get(name, [op]):
                about = listed(sorted(ONLY_FOR[name]))
                raise InputError(f"{key}: {name} is about {about}, not {op}; leave it out")


def _check_operands(ops: tuple[str, ...], conditions: Conditions) -> None:
    """Reject a condition on an operand that no opset has, since it would silently never apply."""
    known = _operands()
    if all(op in known for op in ops):
        names = sorted({name for op in ops for name in known[op]})
        for key in ("constant", "absent", "only", "never"):
            for name in getattr(conditions, key):
                if name not in names:
                    raise InputError(f"{key}: {unknown('attribute, input or output', name, names)}")


@cache
def _operands() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            tensors = (each.name for each in (*schema.inputs, *schema.outputs))
            found.setdefault(schema.name, set()).update(schema.attributes, tensors)
    return found
