"""Counts, sizes and lists as they read in a sentence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def byte_size(number: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if number >= scale:
            return f"{number / scale:,.1f} {unit}"
    return counted(number, "byte")


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.{3 + (seconds * scale >= 999.5)}g} {unit}"


def magnitude(number: float) -> str:
    """Any number in a few characters: 0.0123, 90,000 or 3.4e38."""
    if 1000 <= abs(number) < 1e7:
        return f"{number:,.0f}"
    digits, _, exponent = f"{number:.{4 if 999 < abs(number) < 1000 else 3}g}".partition("e")
    return f"{digits}e{int(exponent)}" if exponent else digits


def inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def listed(words: Iterable[str], most: int | None = None) -> str:
    """As "a, b and c", or with `most` as "a, b and 5 more"."""
    *others, last = list(words) or [""]
    if most is not None and len(others) > most:
        others, last = others[:most], f"{len(others) + 1 - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def input_sizes(shapes: Mapping[str, Sequence[int] | None]) -> str:
    """As "`x` [1, 3] and `mask` [1]". Of many alike, as in a cache, the first stands for all."""
    alike: dict[str, list[str]] = {}
    for name, shape in shapes.items():
        alike.setdefault("of unknown rank" if shape is None else str(list(shape)), []).append(f"`{name}`")
    return listed(
        part
        for shape, names in alike.items()
        for part in (
            [f"{names[0]} {shape} (and {len(names) - 1} alike)"]
            if len(names) > 3
            else [f"{name} {shape}" for name in names]
        )
    )
