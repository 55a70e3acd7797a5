"""The commands and flags. Values stay text here; `Options.from_user` reads them."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from optimizer.errors import InputError
from passlens import __version__

_NAMING = ("--rename", "--add-output", "--bypass", "--set", "--cut-from", "--cut-to")
_SHAPE = re.compile(r"(?P<name>.+[:=])?[-0-9,xX?\[\]() ]+")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is no port; choose a number up to 65535")
    return int(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is no count; give a whole number from 1")
    return int(text)


def _with_shapes_attached(argv: Sequence[str]) -> list[str]:
    """Give each shape behind --input-shape a flag of its own.

    With `nargs` the flag would swallow a MODEL that follows it, and argparse takes `-1,3` for a flag. It
    does the same with the name of a node or tensor that starts with a dash.
    """
    words: list[str] = []
    for word in argv:
        last = words[-1] if words else ""
        if last in _NAMING and re.match(r"-(?!-|[oh]$)", word) and "--" not in words:
            words[-1] += f"={word}"
        elif re.match(r"-(?!1)", word) or "--" in words:
            words.append(word)
        elif last == "--input-shape":
            words[-1] += f"={word}"
        elif (
            last.startswith("--input-shape=")
            and (shape := _SHAPE.fullmatch(word))
            and not os.path.exists(word)
        ):
            words[-1:] = [last, f"--input-shape={word}"] if shape["name"] else [f"{last} {word}"]
        else:
            words.append(word)
    return words


def _add_options(command: argparse.ArgumentParser) -> None:
    from optimizer.engine.options import TABLE, flag_of

    groups = {row.group: None for row in TABLE.values()}
    add = {title: command.add_argument_group(title.lower()).add_argument for title in groups}
    for name, row in TABLE.items():
        flag, purpose = flag_of(name), row.help.replace("%", "%%") + " Repeatable." * row.repeatable
        if row.metavar:
            action = "append" if row.repeatable else "store"
            add[row.group](flag, action=action, metavar=row.metavar, help=purpose)
        elif row.metavar is not None:
            add[row.group](flag, action="store_true", help=purpose)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="passlens",
        description="An ONNX graph optimizer that you can watch.",
        epilog="Exit status: 0 done, 1 the models differ, 2 bad input or a check that could not run.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"passlens {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", prog="passlens", required=True)

    def command(name: str, usage: str, purpose: str, *models: str) -> argparse.ArgumentParser:
        added = commands.add_parser(
            name, usage=f"passlens {name} {usage}", help=purpose, description=purpose, allow_abbrev=False
        )
        for model in models:
            added.add_argument(model.lower(), metavar=model, help="an .onnx file, or ONNX text")
        return added

    view = command("view", "[MODEL] [--port N] [--no-browser] [OPTIONS]", "step through a run in the browser")
    view.add_argument("model", metavar="MODEL", nargs="?", help="without one, a sample opens")
    view.add_argument("--port", metavar="N", type=_port, help="listen on exactly this port")
    view.add_argument("--no-browser", action="store_true", help="only print the address")

    optimize = command(
        "optimize",
        "MODEL -o OUT [--report R.json] [--html PAGE] [--verify] [OPTIONS]",
        "write an optimized model",
        "MODEL",
    )
    optimize.add_argument(
        "-o", "--output", metavar="OUT", required=True, help="an .onnx or a .tflite file; may be MODEL itself"
    )
    optimize.add_argument("--report", metavar="R.json", help="write the steps and what remains as JSON")
    optimize.add_argument("--html", metavar="PAGE", help="write a page that steps through the run offline")
    optimize.add_argument("--verify", action="store_true", help="write nothing unless the outputs agree")

    explain = command("explain", "MODEL [--csv FILE] [OPTIONS]", "say why each Transpose stays", "MODEL")
    explain.add_argument("--csv", metavar="FILE", help="also write the table as CSV")

    build = command(
        "compile",
        "MODEL --target T [--chip NAME] [--int8] [--json FILE] [--python PYTHON] [--time-limit S] [OPTIONS]",
        "run the target's own compiler on the model, before and after",
        "MODEL",
    )
    build.add_argument("--chip", metavar="NAME", help="such as QCS6490, '8 Gen 2' or RK3566")
    build.add_argument("--int8", action="store_true", help="let Rockchip's compiler quantize, on --inputs")
    build.add_argument("--json", metavar="FILE", help="also write the figures as JSON")
    build.add_argument("--python", metavar="PYTHON", help="the Python that has the compiler")
    build.add_argument("--time-limit", metavar="S", type=float, help="seconds for each build (300)")

    profile = command(
        "profile",
        "MODEL [--json FILE] [OPTIONS]",
        "count the work, and time each node before and after",
        "MODEL",
    )
    profile.add_argument("--json", metavar="FILE", help="also write the figures of each node as JSON")

    values = command(
        "values",
        "MODEL [--json FILE] [--html PAGE] [OPTIONS]",
        "give the range of each tensor on the inputs",
        "MODEL",
    )
    values.add_argument("--json", metavar="FILE", help="also write the ranges and histograms as JSON")
    values.add_argument("--html", metavar="PAGE", help="also write the offline page, with these values in it")

    bisect = command(
        "bisect",
        "MODEL [B] [--json FILE] [--csv FILE] [--exclude-list FILE] [--top N] [--io-from R.json] [OPTIONS]",
        "find the first step that changes the outputs, or where the numbers of two models part",
        "MODEL",
    )
    bisect.add_argument("b", metavar="B", nargs="?", help="compare its tensors with those of MODEL")
    with_b = bisect.add_argument_group("with B").add_argument
    with_b("--json", metavar="FILE", help="also write the figures of each pair of tensors as JSON")
    with_b("--csv", metavar="FILE", help="or as CSV, those that lose most first")
    with_b("--exclude-list", metavar="FILE", help="write a JSON list for the quantizer's nodes_to_exclude")
    with_b("--top", metavar="N", type=_count, help="how many of the layers that lose most to name (10)")
    with_b("--io-from", metavar="R.json", help="the report that names B's changed layouts")

    verify = command(
        "verify",
        "A B [--io-from R.json] [OPTIONS]",
        "compare the outputs of two models; one may be TFLite",
        "A",
        "B",
    )
    verify.add_argument("--io-from", metavar="R.json", help="the report that names B's changed layouts")

    command("diff", "A B", "compare the structure and weights of two models", "A", "B")

    passes = command("passes", "[--rules FILE]", "list the passes and their rules")
    passes.add_argument("--rules", metavar="FILE", action="append", help="list the rules in this file too")

    words = _with_shapes_attached(sys.argv[1:] if argv is None else argv)
    for each in (view, optimize, explain, build, profile, values, bisect, verify):
        if each.prog.split()[-1] in words:  # `passlens --help` does without the table
            _add_options(each)

    arguments, extra = parser.parse_known_args(words)
    if arguments.command == "bisect" and arguments.b is None and extra and not extra[0].startswith("-"):
        arguments.b = extra.pop(0)  # argparse misses an optional positional behind a flag
    if extra:
        commands.choices[arguments.command].error(f"{arguments.command} does not take {' '.join(extra)}")
    return arguments
