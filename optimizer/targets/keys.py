"""The kinds of value in a target file. A reader returns the value as it is held, or raises the cause.

Options use the same readers, so `--help` loads this file, and onnx is imported only where a value needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import field
from typing import Any

from optimizer.errors import InputError, unknown

Reader = Callable[[Any], Any]


def key(default: Any, read: Reader, adds: bool = False) -> Any:
    """A field that a file may set. With `adds`, what it lists comes on top of what was there."""
    return field(default_factory=lambda: default, metadata={"read": read, "adds": adds})


class WrongValue(InputError):
    def __init__(self, wanted: str, value: Any) -> None:
        shown = str(value).lower() if type(value) is bool else repr(value)
        super().__init__(f"it takes {wanted}, not {'a table' if isinstance(value, dict) else shown[:80]}")
        self.wanted = wanted


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise WrongValue("text in quotes", value)
    return " ".join(value.split())


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise WrongValue("true or false, without quotes", value)
    return value


def whole(least: int) -> Reader:
    def read(value: Any) -> int:
        if type(value) is not int or value < least:
            raise WrongValue(f"a whole number from {least} up", value)
        return value

    return read


def table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise WrongValue("a table", value)
    return value


def names(value: Any) -> tuple[str, ...]:
    """A list, or one text of words."""
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise WrongValue('names, as in ["a", "b"] or "a b"', value)
    return tuple(dict.fromkeys(word.strip() for word in words))


def one_of(kind: str, choices: Collection[str]) -> Reader:
    def read(value: Any) -> str:
        if (word := text(value).lower()) not in choices:
            raise unknown(kind, value, choices)
        return word

    return read


def some_of(kind: str, choices: Collection[str]) -> Reader:
    return lambda value: tuple(map(one_of(kind, choices), names(value)))


def operators(value: Any) -> tuple[str, ...]:
    """One of another domain is written `domain::Name`."""
    import onnx

    from optimizer.ir.traits import KNOWN

    for name in names(value):
        if "::" not in name and name not in KNOWN and not (name.isascii() and onnx.defs.has(name)):
            raise unknown("operator", name, sorted(KNOWN), "one of another domain is written domain::Name")
    return names(value)


def types(value: Any) -> frozenset[int]:
    from optimizer.ir.types import TYPES_BY_NAME

    return frozenset(TYPES_BY_NAME[name] for name in some_of("type", TYPES_BY_NAME)(value))


def values_by_name(value: Any) -> dict[str, tuple[Any, ...]]:
    """One value counts as a list of one."""
    found = {name: tuple(each) if type(each) is list else (each,) for name, each in table(value).items()}
    for name, listed in found.items():
        if not listed or not all(isinstance(each, int | float | str) for each in listed):
            raise WrongValue(f"numbers or texts for {name}", value[name])
    return found
