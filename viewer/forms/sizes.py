"""The boxes for the sizes of a model's inputs, which Options and the Target tab share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dash import html

from optimizer.ir.graph import Graph
from optimizer.shapes.inputs import describe_inputs
from optimizer.shapes.spellings import DYNAMIC
from viewer.components import field, size_proposal

_FIELD = "input_shape"
_ANY_RANK = "1, 3, 224, 224"


class SizedInput(NamedTuple):
    name: str
    dims: Sequence[int | str] | None  # a number cannot be changed; None is an unknown rank
    sizes: Sequence[int] | None  # what the boxes start with
    note: str = ""


def pinnable_inputs(graph: Graph) -> list[SizedInput]:
    """Includes the inputs that a cut has removed, since their sizes decide the sizes at the cut."""
    own = describe_inputs(graph)
    above = [each for each in graph.uncut_inputs if all(each["name"] != other["name"] for other in own)]
    return [
        SizedInput(each["name"], each["dims"], each["pinned"], note)
        for inputs, note in ((above, "before the cut"), (own, ""))
        for each in inputs
        if each["dynamic"] or each["pinned"]
    ]


def unsized_inputs(graph: Graph, start: Mapping[str, Sequence[int]]) -> list[SizedInput]:
    """The inputs that the export leaves open. Sizes that it has fixed or pinned cannot be changed."""
    values = {value.name: value for value in graph.main.inputs}
    found = []
    for each in describe_inputs(graph, as_edited=True):
        name, value = each["name"], values[each["name"]]
        if value.static_shape is None:
            pairs = zip(value.shape or (), each["dims"] or ["?"] * len(value.shape or ()), strict=True)
            dims = [size if isinstance(size, int) else declared for size, declared in pairs]
            found.append(SizedInput(name, dims or None, start.get(name)))
    return found


def size_boxes(inputs: Sequence[SizedInput], is_eager: bool = False) -> list[Any]:
    """A button puts in the sizes that the check found. With `is_eager`, they fill empty boxes unasked."""
    rows = [
        html.Div(
            [
                html.Div([html.Code(each.name), each.note and html.Small(f" {each.note}")]),
                html.Div(list(_boxes(each)), className="row"),
            ],
            className="pin",
        )
        for each in inputs
    ]
    return [html.Div(rows, className="pins"), size_proposal(is_eager)]


def typed_sizes(inputs: Sequence[SizedInput], fields: Sequence[Sequence[str]]) -> dict[str, str]:
    """As `--input-shape` takes them, for the inputs of which a box is filled."""
    sizes = {}
    for each in inputs:
        # A form leaves out the boxes of fixed sizes.
        if any(typed := [text.strip() for name, text in fields if name == f"{_FIELD}:{each.name}"]):
            texts = iter(typed)
            sizes[each.name] = ",".join(
                str(dim) if isinstance(dim, int) else next(texts) or str(DYNAMIC)
                for dim in each.dims or ["?"]
            )
    return sizes


def _boxes(input: SizedInput) -> Iterator[Any]:
    """One box for each size, or one for all if the rank is unknown. Sizes of one name are typed once."""
    name, dims, sizes, _ = input
    for axis, dim in enumerate([_ANY_RANK] if dims is None else dims):
        attributes: dict[str, Any] = {"aria-label": f"{name}, axis {axis}", "title": dim}
        if isinstance(dim, int):
            yield field(str(dim), str(dim), disabled=True, **attributes)
            continue
        shown = (sizes or ()) if dims is None else [n for n in (sizes or ())[axis : axis + 1] if n != DYNAMIC]
        attributes |= {
            "name": f"{_FIELD}:{name}",
            "placeholder": dim,
            "data-input": name,
            "data-axis": None if dims is None else axis,
            # A name that repeats within one input is a placeholder, so its boxes are not linked.
            "data-link": dim if dims and dim[0].isalpha() and dims.count(dim) == 1 else None,
        }
        yield field(", ".join(map(str, shown)), "", **attributes)
