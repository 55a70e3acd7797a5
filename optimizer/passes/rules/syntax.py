"""Cuts a rule file into functions for ONNX's parser, which reads one at a time and keeps no lines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
import onnx.parser

from optimizer.errors import InputError
from optimizer.limits import RULE_FILE_CHARACTERS

MAX_NESTING = 16  # ONNX's parser recurses once for each bracket

_TOKEN = re.compile(
    r'(?P<comment>#[^\n]*)|(?P<string>"(?:[^"\\\n]|\\.)*")|(?P<space>\s+)|(?P<word>\w+)|=>|.', re.ASCII
)
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_PARSER_MESSAGE = re.compile(r"line: (\d+) column: \d+\)\]\nError context: [^\n]*\n(.*)", re.DOTALL)


class RuleError(InputError):
    """A mistake in a rule file."""

    def __init__(self, file: str, line: int, cause: str) -> None:
        super().__init__(f"{file}:{line}: {cause}")
        self.line = line
        self.cause = cause


@dataclass(frozen=True)
class Function:
    proto: onnx.FunctionProto
    text: str
    first_line: int  # of the header
    line: int  # of the name
    node_lines: tuple[int, ...]


@dataclass(frozen=True)
class _Token:
    text: str
    start: int
    line: int


def read_functions(text: str, file: str) -> Iterator[Function]:
    if len(text) > RULE_FILE_CHARACTERS:
        raise InputError(
            f"{file}: a rule file may hold at most {RULE_FILE_CHARACTERS:,} characters; split it"
        )
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
    # Comments and odd spaces are blanked, so that positions hold and ONNX sees only what we checked.
    code = _TOKEN.sub(lambda found: " " * len(found[0]) if _is_blank(found) else found[0], text)
    opened: list[_Token] = []
    outermost: list[_Token] = []
    node_lines: list[int] = []
    for token in _tokens(code, file):
        if not opened:
            outermost.append(token)
        if token.text in _CLOSERS:
            opened.append(token)
            if len(opened) > MAX_NESTING:
                raise RuleError(file, token.line, f"brackets nest deeper than {MAX_NESTING}")
        elif token.text in _CLOSERS.values():
            if not opened:
                raise RuleError(file, token.line, f"this '{token.text}' closes nothing")
            if token.text != _CLOSERS[opened[-1].text]:
                raise _unclosed(opened[-1], file, f" before the '{token.text}' on line {token.line}")
            opened.pop()
            if token.text == "}" and not opened:
                span = slice(outermost[0].start, token.start + 1)
                proto = _parse(code[span], file, outermost[0].line, token.line)
                named = next((each for each in outermost if each.text not in _CLOSERS), token)
                if len(node_lines) != len(proto.node):
                    raise RuleError(file, named.line, "write each node as: outputs = Operator(inputs)")
                yield Function(proto, text[span], outermost[0].line, named.line, tuple(node_lines))
                outermost, node_lines = [], []
        elif token.text == "=" and len(opened) == 1 and opened[0].text == "{":
            node_lines.append(token.line)
    if opened:
        raise _unclosed(opened[-1], file)
    if outermost:
        raise RuleError(file, outermost[0].line, "this starts no whole function; a body in { } must follow")


def _is_blank(found: re.Match[str]) -> bool:
    return found.lastgroup == "comment" or (found.lastgroup is None and found[0].isspace())


def _tokens(code: str, file: str) -> Iterator[_Token]:
    line = 1
    for found in _TOKEN.finditer(code):
        text = found[0]
        if found.lastgroup == "space":
            line += text.count("\n")
        elif text == '"':
            raise RuleError(file, line, 'this string has no closing "')
        elif not text.isprintable() or (found.lastgroup != "string" and not text.isascii()):
            odd = next(char for char in text if not char.isprintable() or len(text) == 1)
            hint = "save the file as UTF-8 text" if odd in "\0\ufffd" else "retype it in plain ASCII"
            raise RuleError(file, line, f"ONNX text cannot hold the character {odd!r}; {hint}")
        else:
            yield _Token(text, found.start(), line)


def _unclosed(bracket: _Token, file: str, where: str = "") -> RuleError:
    return RuleError(file, bracket.line, f"this '{bracket.text}' lacks its '{_CLOSERS[bracket.text]}'{where}")


def _parse(code: str, file: str, first_line: int, last_line: int) -> onnx.FunctionProto:
    try:
        return onnx.parser.parse_function(code)
    except Exception as error:  # some versions let C++ exceptions through for numbers out of range
        message = error.args[0] if error.args else ""
        message = message.decode(errors="replace") if isinstance(message, bytes) else str(message)
        found = _PARSER_MESSAGE.search(message)
        line = min(first_line + int(found[1]) - 1, last_line) if found else first_line
        cause = " ".join((found[2] if found else message).split()).rstrip(".")[:200]
        if cause == "Internal error":
            cause = "expected a value, such as 1, 0.5, [0, 1] or @name"
        elif re.fullmatch(r"sto[a-z]{1,3}", cause):  # the C++ function that read the number
            cause = "a number in this function is out of range"
        raise RuleError(file, line, f"syntax error: {cause[:1].lower()}{cause[1:]}") from None
