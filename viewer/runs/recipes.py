"""Everything that is needed to repeat a run."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optimizer.engine.options import Options
from optimizer.engine.rule import RuleText
from optimizer.passes.rules.sources import load_rules
from optimizer.run.result import Result
from viewer.runs.originals import Original


@dataclass(frozen=True)
class Recipe:
    name: str
    original: Original | None  # a comparison has two, and so none of its own
    options: Options  # with the text of rule files and the arrays of the check, never their paths
    build: Callable[[], Result] | None = None  # in place of running the passes
    cancelled_after: int | None = None  # steps
    inputs_name: str = ""  # of the files that `options.inputs` came from

    @staticmethod
    def of(original: Original, options: Options) -> Recipe:
        """Reads the files that the options name, once and for all."""
        rules = tuple(RuleText.from_file(r) if isinstance(r, str | os.PathLike) else r for r in options.rules)
        recipe = Recipe(original.name, original, replace(options, rules=rules))
        return recipe.with_inputs(options.inputs or ())

    @property
    def check(self) -> dict[str, float | str | None]:
        """What the user has set for the check, as the page shows it."""
        inputs = None if self.options.inputs is None else self.inputs_name or "the given arrays"
        return {"tolerance": self.options.tolerance, "inputs": inputs}

    def with_inputs(self, sources: Sequence[Any]) -> Recipe:
        """Each is an .npz file, or arrays by name. Without any, the inputs are seeded."""
        if not sources:
            return replace(self, options=replace(self.options, inputs=None), inputs_name="")
        from optimizer.analysis.samples.feeds import read_npz

        samples = tuple(each if isinstance(each, Mapping) else read_npz(each) for each in sources)
        name = getattr(samples[0], "file", "")
        name += f" and {len(samples) - 1} more" if name and samples[1:] else ""
        return replace(self, options=replace(self.options, inputs=samples), inputs_name=name)

    def with_options(self, options: Options) -> Recipe:
        """For a full run with these options. Rules whose file was removed are dropped from `skip_rule`."""
        if options.skip_rule and options.rules != self.options.rules:
            before, after = ({rule.name for rule in load_rules(o.rules)} for o in (self.options, options))
            options = replace(
                options, skip_rule=tuple(n for n in options.skip_rule if n not in before - after)
            )
        return replace(self, options=options, cancelled_after=None)
