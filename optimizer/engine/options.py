"""The table of options. Flags, keywords, checks and the page's form all derive from it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, SupportsIndex, TypedDict

from optimizer.engine import option_values as read
from optimizer.errors import InputError, unknown
from optimizer.targets import BUILT_IN

if TYPE_CHECKING:  # `--help` reads this file, and should not wait for onnx
    from optimizer.engine.guards.skipping import Rewrite
    from optimizer.engine.rule import Pass, Rule
    from optimizer.ir.graph import Node
    from optimizer.targets.target import Target


class Option(NamedTuple):
    default: Any
    parse: read.Parser
    metavar: str | None  # "" for a switch, None for no flag
    group: str
    label: str
    help: str
    kind: Literal["text", "switch", "choice", "passes", "rules", "pins", "edits"] | None = (
        "text"  # of its field
    )
    example: str = ""  # what an empty field shows
    choices: Mapping[str, str] = {}  # each with its label; "" stands for None
    repeatable: bool = False
    needs: str = ""  # the pass without which it does nothing
    per_model: bool = False  # does not carry over to another model on the page
    private: bool = False  # holds paths or code, which the page may neither see nor set


def _row(default: Any, *columns: Any, **more: Any) -> Any:
    return field(default_factory=lambda: copy(default), metadata={"row": Option(default, *columns, **more)})


def _switch(*texts: str, **more: Any) -> Any:
    return _row(False, read.switch, "", *texts, kind="switch", **more)


def _choice(default: str | None, *texts: str, choices: dict[str, str], **more: Any) -> Any:
    values = tuple(filter(None, choices))
    return _row(default, read.choice(values), "|".join(values), *texts, "choice", choices=choices, **more)


def _edit(parse: read.Parser, metavar: str, *texts: str) -> Any:
    return _row((), parse, metavar, "Edits", *texts, "edits", metavar, repeatable=True, per_model=True)


@dataclass(frozen=True)
class Options:
    """What the user asked of a run. A new option is a row here, and its type in `Keywords` below."""

    # fmt: off
    passes: tuple[str, ...] | None = _row(
        None, read.names, "A,B", "Passes", "Passes",
        "Run only these passes; `passlens passes` lists them.", kind="passes", repeatable=True)
    extra_passes: tuple[Pass, ...] = _row(
        (), read.passes, None, "Passes", "", "Run these passes first.", kind=None, private=True)
    target: Target | None = _row(
        None, read.target, "NAME|FILE.toml", "What may change", "Target",
        f"Optimize for the back end that will run the model: {', '.join(BUILT_IN)}, or your own.", "choice",
        choices={"": "none", **BUILT_IN})
    opset: int | None = _row(
        None, read.opset, "N", "What may change", "Opset",
        "Convert the model to this opset, from 11 up.", example="as the model has it", needs="opset")
    aggressive: bool = _switch(
        "What may change", "Aggressive",
        "Also change operators where that removes Transposes from the file. It can slow a CPU or an NPU.",
        needs="transposes")
    freeze_initializers: bool = _switch(
        "What may change", "Freeze initializers", "Treat weights that are also inputs as constants.")
    avoid_ops: tuple[str, ...] = _row(
        (), read.operators, "A,B", "What may change", "Operators to avoid",
        "No pass creates these, and the page marks those present.", example="Gelu, Einsum", repeatable=True)
    layout: str | None = _choice(
        None, "Layout", "Back end", "Channels-last writes Conv and the like in the domain passlens.nhwc.",
        choices={"": "standard ONNX", "nhwc": "channels-last (NHWC)"}, needs="layout")
    io_layout: str = _choice(
        "keep", "Layout", "Inputs and outputs", "The layout in which callers must pass and expect images.",
        choices={"keep": "keep their layout", "free": "whichever is cheapest", "nchw": "NCHW",
                 "nhwc": "NHWC"}, needs="layout")
    keep_layout: tuple[str, ...] = _row(
        (), read.names, "OP|NODE", "Layout", "Keep the layout of",
        "Operators or nodes that no permutation may cross.", example="Softmax, conv_3", repeatable=True)
    max_rank: int | None = _row(
        None, read.whole(1), "N", "Layout", "Highest rank",
        "Transposes above this rank are rewritten.", example="as the model has it", needs="rank")
    precision: str | None = _choice(
        None, "Precision", "Compute in", "Halves the size. What float16 cannot hold stays in float32.",
        choices={"": "the model's own types", "float16": "float16"}, needs="precision")
    keep_float32: tuple[str, ...] = _row(
        (), read.names, "OP|NODE", "Precision", "Keep in float32",
        "Operators or nodes that float16 leaves alone.", example="Softmax, conv_3", repeatable=True,
        per_model=True)
    skip_rule: tuple[str, ...] = _row(
        (), read.names, "NAME", "Hold back", "Skip rules",
        "Never apply these rules.", example="merge_transposes", repeatable=True)
    skip_step: tuple[int | Rewrite, ...] = _row(  # as `Step.ordinal` counts, or as another run skipped them
        (), read.steps, "K", "Hold back", "Skip steps",
        "Leave out these steps.", example="3, 17", repeatable=True, per_model=True)
    stop_after: int | None = _row(
        None, read.whole(0), "K", "Hold back", "Stop after step",
        "End the run after this step.", example="the last", per_model=True)
    rules: tuple[Any, ...] = _row(
        (), read.rules, "FILE", "Hold back", "Rules",
        "Try the rules in this file first.", kind="rules", repeatable=True, needs="rules", private=True)
    input_shape: Mapping[str, tuple[int, ...]] = _row(
        {}, read.shapes, "x=1,3,224,224", "Pin input sizes", "Pin input sizes",
        "Pin the sizes of an input, or a dimension by its name, as in batch=1; -1 leaves one open.", "pins",
        repeatable=True, per_model=True)
    trust_dim_names: bool = _switch(
        "Shapes", "Trust dimension names", "Take sizes of different inputs as equal where their names are.")
    distrust_dim_names: bool = _row(
        False, read.switch, "", "Shapes", "", "The opposite, and the default.", kind=None, private=True)
    shape_op: bool = _switch(
        "Shapes", "Shape operator", "Write what remains of each shape chain as one node.", needs="shapes")
    cut_from: tuple[str, ...] = _row(
        (), read.tensors, "TENSOR", "Cut", "Cut from",
        "These tensors become the inputs.", example="the model's inputs", repeatable=True, per_model=True)
    cut_to: tuple[str, ...] = _row(
        (), read.tensors, "TENSOR", "Cut", "Cut to",
        "These tensors become the outputs.", example="the model's outputs", repeatable=True, per_model=True)
    batch: int | str | None = _row(
        None, read.batch, "N|NAME", "Edits", "Batch",
        "Give the model another batch size, or a dynamic one of this name.", example="as the model has it",
        per_model=True)
    rename: tuple[str, ...] = _edit(read.assignments, "OLD=NEW", "Rename", "Rename an input or output.")
    add_output: tuple[str, ...] = _edit(
        read.tensors, "TENSOR", "Add output", "Make an inner tensor an output too.")
    bypass: tuple[str, ...] = _edit(read.nodes, "NODE", "Bypass", "Take out a node, and pass its input on.")
    set: tuple[str, ...] = _edit(
        read.assignments, "NODE.ATTRIBUTE=VALUE", "Set", "Change an attribute; None removes it.")
    inputs: tuple[Any, ...] | None = _row(  # the samples: paths, or arrays by name
        None, read.feeds, "FILE.npz|FOLDER", "Checking outputs", "",
        "Run the models on these samples, one in each file, and not on seeded ones.", kind=None,
        repeatable=True, per_model=True, private=True)
    tolerance: float | None = _row(
        None, read.tolerance, "X", "Checking outputs", "Tolerance",
        "The largest error that counts as the same.", kind=None, per_model=True)
    # fmt: on

    @staticmethod
    def from_user(**given: Any) -> Options:
        """None stands for the default. The names of passes and rules are checked when a run starts."""
        for name in given:
            if name not in TABLE:
                raise unknown("option", name, TABLE)
        if given.get("trust_dim_names") and given.get("distrust_dim_names"):
            raise InputError("--trust-dim-names and --distrust-dim-names are opposites; give one of them")
        return Options(**{n: TABLE[n].parse(flag_of(n), v) for n, v in given.items() if v is not None})

    @cached_property
    def back_end(self) -> Target:
        """`target`, or a target that takes everything, amended by the other options."""
        from optimizer.targets.target import Target

        target = self.target or Target()
        return replace(
            target,
            avoid_ops=(*target.avoid_ops, *self.avoid_ops),
            keep_layout=(*target.keep_layout, *self.keep_layout),
            max_rank=self.max_rank or target.max_rank,
        )

    def keeps_layout(self, node: Node) -> bool:
        return self.back_end.keeps_layout(node)


class Keywords(TypedDict, total=False):
    """What a caller may pass for each option, which is wider than what a run holds."""

    passes: Iterable[str] | None
    extra_passes: Pass | Iterable[Pass] | None
    target: str | os.PathLike[str] | None
    opset: SupportsIndex | str | None
    aggressive: bool | None
    freeze_initializers: bool | None
    avoid_ops: Iterable[str] | None
    layout: str | None
    io_layout: str | None
    keep_layout: Iterable[str] | None
    max_rank: SupportsIndex | str | None
    precision: str | None
    keep_float32: Iterable[str] | None
    skip_rule: Iterable[str] | None
    skip_step: SupportsIndex | Iterable[SupportsIndex | str] | None
    stop_after: SupportsIndex | str | None
    rules: os.PathLike[str] | Rule | Iterable[str | os.PathLike[str] | Rule] | None
    input_shape: Mapping[str, Iterable[Any]] | Iterable[SupportsIndex | str | None] | None
    trust_dim_names: bool | None
    distrust_dim_names: bool | None
    shape_op: bool | None
    cut_from: Iterable[str] | None
    cut_to: Iterable[str] | None
    batch: SupportsIndex | str | None
    rename: Mapping[str, str] | Iterable[str] | None
    add_output: Iterable[str] | None
    bypass: Iterable[str] | None
    set: Mapping[str, Any] | Iterable[str] | None
    inputs: os.PathLike[str] | Mapping[str, Any] | Iterable[str | os.PathLike[str] | Mapping[str, Any]] | None
    tolerance: float | str | None


TABLE: dict[str, Option] = {each.name: each.metadata["row"] for each in fields(Options)}


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"
