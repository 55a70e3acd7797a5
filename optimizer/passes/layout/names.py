"""Layouts are strings with one letter for each axis, such as "NCHW" or "OHWI"."""

from __future__ import annotations

from optimizer.ir.permutation import Perm, identity, permuted

Layout = str
SPATIAL = {3: "W", 4: "HW", 5: "DHW"}  # by the rank of the tensor
BIAS = "C"


def channels_first(rank: int) -> Layout:
    return f"NC{SPATIAL[rank]}"


def channels_last(rank: int) -> Layout:
    return f"N{SPATIAL[rank]}C"


def domain_of(layout: Layout) -> str:
    return "bias" if layout == BIAS else "filter" if "O" in layout else "feature"


def perm_between(source: Layout, target: Layout) -> Perm:
    return tuple(source.index(axis) for axis in target)


def usual_perms(rank: int) -> tuple[Perm, ...]:
    """The identity, and the conversions to channels-last and back."""
    first, last = channels_first(rank), channels_last(rank)
    return identity(rank), perm_between(first, last), perm_between(last, first)


def transposed(layout: Layout, perm: Perm) -> Layout:
    return "".join(permuted(layout, perm))


def conversion_name(source: Layout, target: Layout) -> str:
    """Such as "NCHW → NHWC" or "filter HWIO → OHWI"."""
    domain = domain_of(source)
    return f"{source} → {target}" if domain == "feature" else f"{domain} {source} → {target}"
