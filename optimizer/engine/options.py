"""What the user asked of a run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from optimizer.engine.option_values import normalized

if TYPE_CHECKING:
    from optimizer.engine.guards.skipping import Rewrite
    from optimizer.engine.rule import Pass
    from optimizer.ir.graph import Node


@dataclass(frozen=True)
class Options:
    """One field per command-line option, under the same name."""

    passes: tuple[str, ...] | None = None  # None runs all
    skip_rule: tuple[str, ...] = ()
    skip_step: tuple[int | Rewrite, ...] = ()  # as `Step.ordinal` counts, or as another run skipped them
    stop_after: int | None = None
    rules: tuple[Any, ...] = ()  # paths of rule files, or `Rule` objects
    extra_passes: tuple[Pass, ...] = ()
    avoid_ops: tuple[str, ...] = ()
    freeze_initializers: bool = False
    aggressive: bool = False
    input_shape: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # see `shape_spellings`
    distrust_dim_names: bool = False
    shape_op: bool = False
    layout: str | None = None
    io_layout: str = "keep"
    keep_layout: tuple[str, ...] = ()
    max_rank: int | None = None
    inputs: Any = None  # an .npz path, or arrays by name
    tolerance: float | None = None

    @staticmethod
    def from_user(**given: Any) -> Options:
        """Options as people write them, in Python, on the command line or on the page.

        None stands for the default. The names of passes and rules are checked when a run starts.
        """
        return Options(**normalized(given))

    def keeps_layout(self, node: Node) -> bool:
        kept = self.keep_layout
        return bool(kept) and (node.op_type in kept or node.label in kept or node.name in kept)
