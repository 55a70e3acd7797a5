"""One function per command. Each imports only what it needs, and returns the exit status."""

from __future__ import annotations

import json
import os
import sys
import textwrap
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import passlens
from optimizer.engine.option_values import items
from optimizer.engine.options import TABLE, Options, flag_of
from optimizer.errors import InputError
from optimizer.files.atomic import check_writable, is_stream, write_text
from optimizer.files.formats import is_tflite
from optimizer.files.loading import load
from optimizer.files.saving import Saved, check_model_path, check_spares_data, save
from optimizer.run.pipeline import Run, all_passes, chosen_passes
from optimizer.run.result import Result
from optimizer.run.summary import before_and_after, caveat, notices
from passlens._terminal import progress, say, warn

Outputs = dict[str, str | None]  # the files to write, by flag


def view(arguments: Namespace) -> int:
    passlens.view(arguments.model, port=arguments.port, browser=not arguments.no_browser, **_given(arguments))
    return 0


def optimize(arguments: Namespace) -> int:
    check_model_path(arguments.output)
    outputs = {"-o": arguments.output, "--report": arguments.report, "--html": arguments.html}
    result = _optimized(arguments, outputs, explains=bool(arguments.report or arguments.html))
    with _clear_of(outputs):
        return _export(result, arguments)


def _export(result: Result, arguments: Namespace) -> int:
    say(*before_and_after(result))
    checks = {}
    if arguments.verify:
        from optimizer.debug.verify.comparison import verify_result

        with progress(lambda: "comparing the outputs"):
            verdict = verify_result(result, as_tflite=is_tflite(arguments.output))
        say(*verdict.lines())
        if verdict.status:
            warn("passlens: nothing was written")
            return verdict.status
        checks["verify"] = verdict.report()
    # The model comes last: it may replace the input, and then nothing else should be left to fail.
    with progress(lambda: "writing"):
        last_line = caveat(result, is_checked=arguments.verify)
        if arguments.report:
            write_text(arguments.report, json.dumps(result.report() | checks, indent=1) + "\n")
        if arguments.html:
            from viewer.page.share import write_html

            write_html(result, arguments.html, os.path.basename(arguments.model))
        if is_tflite(arguments.output):
            saved = Saved(result.save(arguments.output), [])
        else:
            saved = save(result.trace.at(len(result.steps)), Path(arguments.output))
    written = [*saved.written, arguments.report, arguments.html]
    say(f"Wrote {', '.join(str(path) for path in written if path)}")
    say(*(f"Removed {path}, the data of the model that was replaced" for path in saved.removed))
    if arguments.output.lower().endswith(".ort"):
        warn(
            f"warning: {arguments.output} is plain ONNX, which onnxruntime will not load under that name; "
            "name it .onnx, and for ORT format run `python -m onnxruntime.tools.convert_onnx_models_to_ort`"
        )
    if last_line:
        say(last_line)
    return 0


def explain(arguments: Namespace) -> int:
    from optimizer.debug.explain.table import explain

    outputs = {"--csv": arguments.csv}
    result = _optimized(arguments, outputs)
    with progress(lambda: "trying other options"):
        explanation = explain(result, arguments.model)
    if arguments.csv:
        write_text(arguments.csv, explanation.csv())
    with _clear_of(outputs):
        return _printed(explanation)


def compile(arguments: Namespace) -> int:
    from optimizer.debug.compilers.compilation import compile_result
    from optimizer.runtimes.compilers import find_compiler

    target = Options.from_user(target=arguments.target).target
    target = target and target.on(arguments.chip, arguments.int8)
    compiler = find_compiler(target, arguments.python, arguments.time_limit)
    outputs = {"--json": arguments.json}
    result = _optimized(arguments, outputs)
    sides = ["the original"]
    with progress(lambda: f"compiling {sides[-1]}"):
        compilation = compile_result(result, compiler, on_side=sides.append)
    return _reported(compilation, outputs)


def profile(arguments: Namespace) -> int:
    from optimizer.debug.profile import timing

    outputs = {"--json": arguments.json}
    result = _optimized(arguments, outputs)
    stages = ["finding inputs"]
    with progress(lambda: stages[-1]):
        measured = timing.profile(result, on_progress=stages.append)
    return _reported(measured, outputs)


def values(arguments: Namespace) -> int:
    from optimizer.debug.values import measure_values

    outputs = {"--json": arguments.json, "--html": arguments.html}
    result = _optimized(arguments, outputs, runs_passes=bool(arguments.html))
    shares = [0.0]
    with progress(lambda: f"running the model: {shares[-1]:.0%}"):
        found = measure_values(result, on_progress=shares.append)
    if arguments.html:
        from viewer.page.share import write_html

        write_html(result, arguments.html, os.path.basename(arguments.model), found)
    return _reported(found, outputs)


def bisect(arguments: Namespace) -> int:
    from optimizer.debug.verify.bisect import bisect

    if arguments.b is not None:
        return _bisect_two(arguments)
    for name in ("json", "csv", "exclude_list", "top", "io_from"):
        if getattr(arguments, name) is not None:
            raise InputError(f"{flag_of(name)} is for two models, as in `passlens bisect A B`")
    result = _optimized(arguments, {})
    probes = [0]
    with progress(lambda: f"running the model after step {probes[-1]:,}"):
        finding = bisect(result, probes.append)
    return _printed(finding)


def _bisect_two(arguments: Namespace) -> int:
    from optimizer.debug.parting.comparison import compare_files
    from optimizer.debug.parting.findings import TOP
    from optimizer.debug.verify.comparison import read_io

    outputs = {"--json": arguments.json, "--csv": arguments.csv, "--exclude-list": arguments.exclude_list}
    _check_outputs(arguments, outputs, {"B": arguments.b, "--io-from": arguments.io_from})
    options = Options.from_user(**_given(arguments))
    io = read_io(arguments.io_from) if arguments.io_from else None
    stage, top = ["loading"], arguments.top or TOP
    with progress(lambda: stage[-1]):
        spared = list(filter(None, outputs.values()))
        parting = compare_files(arguments.model, arguments.b, options, io, stage.append, spared)
    texts = json.dumps(parting.report(top), indent=1) + "\n", parting.csv(), parting.exclude_list(top)
    for path, text in zip(outputs.values(), texts, strict=True):
        if path:
            write_text(path, text)
    with _clear_of(outputs):
        say(*parting.lines(top))
    if arguments.exclude_list and (caution := parting.nameless(top)):
        warn(f"warning: {caution}")
    return parting.status


def verify(arguments: Namespace) -> int:
    from optimizer.debug.verify.comparison import read_io, verify_files

    options = Options.from_user(**_given(arguments))
    io = read_io(arguments.io_from) if arguments.io_from else None
    with progress(lambda: "comparing the outputs"):
        verdict = verify_files(arguments.a, arguments.b, options, io=io)
    return _printed(verdict)


def diff(arguments: Namespace) -> int:
    from optimizer.debug.diff import diff_files

    with progress(lambda: "comparing the graphs"):
        difference = diff_files(arguments.a, arguments.b)
    return _printed(difference)


def passes(arguments: Namespace) -> int:
    listed = all_passes(Options.from_user(rules=arguments.rules))
    width = max(len(rule.name) for each in listed for rule in each.rules)
    for each in listed:
        say(f"{each.name}: {each.description}")
        for rule in each.rules:
            lead = f"  {rule.name:{width}}  "
            wrapped = textwrap.wrap(
                rule.description, 110, initial_indent=lead, subsequent_indent=" " * len(lead)
            )
            say(*wrapped or [lead.rstrip()])
    return 0


COMMANDS: dict[str, Callable[[Namespace], int]] = {
    command.__name__: command
    for command in (view, optimize, explain, compile, profile, values, bisect, verify, diff, passes)
}


def _given(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in TABLE}


def _optimized(
    arguments: Namespace, outputs: Outputs, explains: bool = True, runs_passes: bool = True
) -> Result:
    _check_outputs(arguments, outputs)
    options = Options.from_user(**_given(arguments))
    if not runs_passes:
        chosen_passes(options)  # refuses a wrong name
        options = replace(options, passes=())
    if to_tflite := is_tflite(outputs.get("-o")):
        from optimizer.run import tflite

        options = tflite.for_tflite(options)
    with progress(lambda: "loading"):
        run = Run(load(arguments.model, options), options, explains)
    if to_tflite:
        tflite.check_model(run.graph, options)
    for path in filter(None, outputs.values()):
        check_spares_data(path, run.graph)
    with progress(lambda: f"{run.current_pass or 'inferring sizes'}: {len(run.trace.steps):,} steps"):
        result = Result(run.finish(), options)
    if to_tflite:
        tflite.require_writable(result.trace, options)
    if runs_passes:
        warn(*notices(result))
    return result


def _printed(outcome: Any) -> int:
    say(*outcome.lines())
    return outcome.status


def _reported(outcome: Any, outputs: Outputs) -> int:
    if path := outputs["--json"]:
        write_text(path, json.dumps(outcome.report(), indent=1) + "\n")
    with _clear_of(outputs):
        return _printed(outcome)


def _clear_of(outputs: Outputs) -> AbstractContextManager[object]:
    """Print to stderr where a file goes to stdout, as in `--report /dev/stdout | jq`."""
    return redirect_stdout(sys.stderr if "/dev/stdout" in outputs.values() else sys.stdout)


def _check_outputs(arguments: Namespace, outputs: Outputs, more_inputs: Outputs | None = None) -> None:
    """Each output can be written, and overwrites neither another nor an input. Only -o may be MODEL."""
    inputs = {"MODEL": arguments.model, **(more_inputs or {})}
    roles = {os.path.realpath(path): role for role, path in inputs.items() if path}
    for name, given in _given(arguments).items():
        if given and "FILE" in str(TABLE[name].metavar):
            paths = TABLE[name].parse(flag_of(name), given) if name == "inputs" else items(given)
            roles |= {os.path.realpath(path): flag_of(name) for path in paths}
    for flag, path in outputs.items():
        if path is None or is_stream(path):
            continue
        check_writable(path)
        other = roles.get(os.path.realpath(path))
        if other and (flag, other) != ("-o", "MODEL"):
            raise InputError(f"{flag} and {other} both name {path}; give {flag} a file of its own")
        roles[os.path.realpath(path)] = flag
