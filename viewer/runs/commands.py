"""The command line that repeats a run, and what it needs that only the server has."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from optimizer.analysis.samples.feeds import read_npz
from optimizer.engine.guards.skipping import skips_of
from optimizer.engine.options import TABLE, flag_of
from optimizer.engine.rule import RuleText
from optimizer.errors import InputError
from optimizer.phrases import listed
from optimizer.shapes.spellings import read_shapes
from optimizer.targets.reading import read_target
from optimizer.targets.target import Target
from viewer.runs.sessions import Session
from viewer.runs.uploads import is_upload


def quoted(word: str) -> str:
    """For a POSIX shell. A terminal would act on a control character as it is pasted, so that is escaped."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = (
        chr(b) if b in range(32, 127) and chr(b) not in "'\\!" else f"\\x{b:02x}" for b in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"


class Command:
    def __init__(self, session: Session, output: str) -> None:
        self.notes: list[str] = []  # what to do before it can run
        self.files: list[dict[str, str]] = []  # the `name` and `text` of those that exist only on the page
        self._session = session
        result = session.result()
        options = replace(result.options, skip_step=tuple(skips_of(result.trace)))
        if (
            options.precision
        ):  # its samples decide what stays in float32; later ones only served the check
            options = replace(options, inputs=session.first_inputs)
        words = ["passlens", "optimize", self._model(), "-o", _as_path(output)]
        for name, row in TABLE.items():
            if (value := getattr(options, name)) == row.default:
                continue
            if row.metavar == "":
                words.append(flag_of(name))
            for text in () if row.metavar == "" else self._texts(name, value):
                # Apart from its flag, a value with a leading dash would be read as another flag.
                words += [f"{flag_of(name)}={text}"] if text[:1] in ("-", "") else [flag_of(name), text]
        self.text = " ".join(map(quoted, words))

    def _texts(self, name: str, value: Any) -> Iterator[str]:
        if name == "target":
            yield self._target(value)
        elif name == "rules":
            yield from filter(None, map(self._rules, value))
        elif name == "inputs":
            yield from self._inputs(value)
        elif name == "input_shape":
            yield from map(_pin, value, value.values())
        elif name == "extra_passes":
            self.notes.append("The run has passes written in Python, which no command can repeat.")
        elif name in ("passes", "skip_step"):
            yield ",".join(map(str, value))
        else:
            yield from map(str, value if isinstance(value, tuple) else [value])

    def _model(self) -> str:
        original = self._session.original
        if not isinstance(original.given, Path):
            self.notes.append(
                f"The model came from Python: save it as `{original.name}` with onnx.save first."
            )
        elif is_upload(original.given):
            self.notes.append(
                f"The model was uploaded, so its folder is unknown: run this where `{original.name}` lies."
            )
        else:
            if original.is_outdated:
                self.notes.append(f"`{original.name}` has changed on disk since this run read it.")
            return os.path.abspath(original.given)
        return _as_path(original.name)

    def _to_save(self, name: str, text: str, note: str) -> str:
        while any(each["name"] == name for each in self.files):
            name = f"other-{name}"
        self.files.append({"name": name, "text": text})
        self.notes.append(f"{note}: save `{name}` in the folder where you run this.")
        return _as_path(name)

    def _rules(self, source: Any) -> str | None:
        if not isinstance(source, RuleText):
            self.notes.append(f"The rule `{source.name}` is written in Python, which no command can repeat.")
            return None
        # A name that was typed on the page is never opened.
        is_given = source.name in (
            os.fspath(p) for p in self._session.sessions.home_options.rules if _is_path(p)
        )
        if is_given and os.path.isfile(source.name) and RuleText.from_file(source.name) == source:
            return os.path.abspath(source.name)
        name = "".join(c if c.isalnum() or c in "._" else "_" for c in Path(source.name).stem).strip(".")
        name = f"{name or 'my'}{'.edited' * is_given}.rules"
        return self._to_save(name, source.text, "These rules exist only on the page")

    def _target(self, target: Target) -> str:
        given = os.path.abspath(target.path) if target.path else target.name
        try:
            stored = read_target(given)
        except InputError:
            stored = None
        if (
            stored is None
            or replace(target, path=stored.path, chip=stored.chip, computes_in=stored.computes_in) != stored
        ):
            self.notes.append(f"The target file `{target.name}` has changed on disk since this run read it.")
        elif (target.chip, target.computes_in) != (stored.chip, stored.computes_in):
            keys = {"chip": target.chip, "computes_in": target.computes_in}
            text = "".join(
                f"{key} = {json.dumps(each, ensure_ascii=False)}\n" for key, each in keys.items() if each
            )
            if not target.path:
                return self._to_save(
                    "chip.toml", f'base = "{given}"\n{text}', "The chip was chosen on the page"
                )
            lines = listed(f"`{line}`" for line in text.splitlines())
            self.notes.append(f"The chip was chosen on the page: set {lines} in `{target.name}`.")
        return given

    def _inputs(self, samples: Sequence[Mapping[str, Any]]) -> list[str]:
        paths = [each for each in self._session.sessions.home_options.inputs or () if _is_path(each)]
        if len(paths) == len(samples) and all(map(_holds, paths, samples)):
            return [os.path.abspath(path) for path in paths]
        names = [getattr(each, "file", "") or f"sample{i}.npz" for i, each in enumerate(samples, 1)]
        files = listed((f"`{name}`" for name in names), 3)
        self.notes.append(f"The folder of the inputs is unknown: put {files} where you run this.")
        return list(map(_as_path, names))


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _as_path(name: str) -> str:
    return f"./{name}" if name.startswith("-") else name


def _holds(path: Any, sample: Mapping[str, Any]) -> bool:
    stored = read_npz(path) if os.path.isfile(path) else {}
    return stored.keys() == sample.keys() and all(
        stored[name].tobytes() == np.asarray(sample[name]).tobytes() for name in stored
    )


def _pin(name: str, sizes: tuple[int, ...]) -> str:
    """With the name in quotes of its own where it would be misread without."""
    shape = ",".join(map(str, sizes)) or "scalar"
    spellings = [f"{name}={shape}", f"'{name}'={shape}", f'"{name}"={shape}'] if name else [shape]
    return next((text for text in spellings if read_shapes(text) == [(name, sizes)]), spellings[0])
