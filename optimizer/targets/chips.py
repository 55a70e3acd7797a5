"""The chips that each vendor's compiler builds for. A list starts with the one that the target describes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from optimizer.errors import InputError


class Chip(NamedTuple):
    name: str
    settings: Mapping[str, str]  # what tells its compiler of it
    has_float16: bool = True  # else it runs only what is quantized
    aliases: tuple[str, ...] = ()


def _qualcomm(name: str, soc_model: int, htp_arch: int, *aliases: str, has_float16: bool = True) -> Chip:
    return Chip(name, {"soc_model": str(soc_model), "htp_arch": str(htp_arch)}, has_float16, aliases)


def _rockchip(name: str, has_float16: bool = True) -> Chip:
    return Chip(name, {"target_platform": name.lower()}, has_float16)


# A chip has float16 if its compiler builds a float Conv. The HTP's version does not tell.
CHIPS = {
    "qnn": (
        _qualcomm("Snapdragon 8 Gen 3", 57, 75, "SM8650"),
        _qualcomm("Snapdragon 8 Elite Gen 5", 87, 81, "SM8850"),
        _qualcomm("Snapdragon 8 Elite", 69, 79, "SM8750"),
        _qualcomm("Snapdragon 8 Gen 2", 43, 73, "SM8550"),
        _qualcomm("Snapdragon 8+ Gen 1", 42, 69, "SM8475"),
        _qualcomm("Snapdragon 8 Gen 1", 36, 69, "SM8450"),
        _qualcomm("Snapdragon 888", 30, 68, "SM8350"),
        _qualcomm("Snapdragon 8s Gen 4", 85, 73, "SM8735", has_float16=False),
        _qualcomm("Snapdragon 8s Gen 3", 68, 73, "SM8635", has_float16=False),
        _qualcomm("Snapdragon 7+ Gen 3", 70, 73, "SM7675", has_float16=False),
        _qualcomm("Snapdragon X Elite", 60, 73, "SC8380XP"),
        _qualcomm("QCS6490", 35, 68, "QCM6490", has_float16=False),
        _qualcomm("QCS8300", 82, 75),
        _qualcomm("QCS8550", 66, 73),
        _qualcomm("QCS9100", 77, 73),
        _qualcomm("SA8255", 52, 73),
        _qualcomm("SA8295", 39, 68),
    ),
    "rknn": (
        *map(_rockchip, ("RK3588", "RK3576", "RK3568", "RK3566", "RK3562", "RK2118", "RV1126B")),
        *(_rockchip(name, has_float16=False) for name in ("RV1106", "RV1106B", "RV1103", "RV1103B")),
    ),
}


def _key(name: str) -> str:
    return re.sub(r"qualcomm|snapdragon|rockchip|[\W_]", "", name.lower().replace("+", "plus"))


def _by_key(compiler: str) -> dict[str, Chip]:
    return {_key(name): chip for chip in CHIPS[compiler] for name in (chip.name, *chip.aliases)}


def known_chip(compiler: str, name: str) -> Chip | None:
    """By its name or part number, whatever the case, spaces and hyphens."""
    return _by_key(compiler).get(_key(name))


def find_chip(compiler: str, name: object) -> Chip:
    if not isinstance(name, str):
        raise InputError(f"a chip is named by text, such as {CHIPS[compiler][0].name!r}, not {name!r}")
    if chip := known_chip(compiler, name):
        return chip
    for other in CHIPS:
        if chip := known_chip(other, name):
            raise InputError(f"{chip.name} is a chip of the target {other}, not of {compiler}")
    from difflib import get_close_matches

    chips = _by_key(compiler)
    nearest = dict.fromkeys(chips[key].name for key in get_close_matches(_key(name), chips, 4, cutoff=0))
    raise InputError(f"{compiler} has no chip {name[:80]!r}; the nearest are {', '.join(nearest)}")
