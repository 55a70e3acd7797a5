"""`--set`: changes one attribute of one node."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper

from optimizer.engine.rule import Outcome, rule
from optimizer.errors import InputError, Refusal, unknown
from optimizer.ir.calls import constant_tensor, shown
from optimizer.ir.graph import Node
from optimizer.ir.schemas import attribute_types, schema_of
from optimizer.ir.tensor import Tensor, numpy_type
from optimizer.ir.types import NUMPY_TYPES, TYPES_BY_NAME, type_name, type_spelling
from optimizer.ir.validation import signature_fault
from optimizer.passes.edits.declarations import without_sizes
from optimizer.passes.edits.editor import HandEditor
from optimizer.passes.edits.names import NodeNames

UNSET = "None"  # as a value, it removes the attribute

_ELEMENT_TYPES = ("to", "dtype", "output_dtype", "output_datatype", "stash_type", "softmax_precision")
_TYPES = TYPES_BY_NAME | {type_spelling(number): number for number in TYPES_BY_NAME.values()}
_LONGEST_SHOWN = 8


class Setting(NamedTuple):
    node: Node
    attribute: str
    value: Any  # None removes it
    given: str  # the value as it was typed
    text: str  # the whole edit, with a name that only this node has


def settings(texts: Sequence[str], names: NodeNames, opset: int) -> list[Setting]:
    found: dict[tuple[Node, str], Setting] = {}
    for text in texts:
        node, attribute, given = _split(text, names, opset)
        value = _value(node, attribute, given.strip(), opset)
        setting = Setting(
            node, attribute, value, given.strip(), f"{names.of(node)}.{attribute}={given.strip()}"
        )
        if found.setdefault((node, attribute), setting).text != setting.text:
            raise InputError(f"--set gives {attribute} of {names.of(node)!r} two values; keep one")
    return list(found.values())


def _split(text: str, names: NodeNames, opset: int) -> tuple[Node, str, str]:
    """A name may hold dots and equals signs, so the model decides where it ends."""
    readings = [
        (name, match[1], text[match.end() + 1 :])
        for match in re.finditer(r"\.\s*(\w+)\s*(?==)", text)
        for name in dict.fromkeys([text[: match.start()], text[: match.start()].strip()])
    ]
    if not readings:
        raise InputError(f"--set cannot read {text!r}; write NODE.ATTRIBUTE=VALUE, as in conv_1.strides=2,2")
    known = [(names.one("--set", name), key, given) for name, key, given in readings[::-1] if name in names]
    if not known:
        raise names.missing("--set", readings[-1][0])
    return next((each for each in known if each[1] in kinds_of(each[0], opset)), known[0])


def kinds_of(node: Node, opset: int) -> Mapping[str, int]:
    """The type of each attribute that the node can have. Of a foreign operator only the file tells."""
    if node.is_standard:
        return attribute_types(node.op, opset)
    defaults = node.function.attribute_proto if node.function else ()
    return {each.name: each.type for each in (*defaults, *(node.proto.attribute if node.proto else ()))}


def _value(node: Node, attribute: str, text: str, opset: int) -> Any:
    kinds, subject = kinds_of(node, opset), f"the {node.op_type} {node.label!r}"
    if attribute not in kinds:
        schema = schema_of(node.op, opset)
        if schema and any(each.name == attribute for each in schema.inputs):
            raise InputError(
                f"--set: in opset {opset}, {attribute} is an input of {subject}, and no attribute"
            )
        if not kinds:
            raise InputError(f"--set: {subject} has no attributes")
        raise InputError(f"--set: in {subject} {unknown('attribute', attribute, kinds)}")
    if text == UNSET:
        return None
    if not is_settable(node, attribute, kinds[attribute]):
        kind = AttributeProto.AttributeType.Name(kinds[attribute]).lower().replace("_", " ")
        raise InputError(f"--set: {attribute} of {subject} is a {kind}, which cannot be typed")
    read, wanted = READERS[kinds[attribute]]
    if attribute in _ELEMENT_TYPES and read is _integer:
        read, wanted = _element_type, "an element type, such as float16"
    try:
        value = read(text)
        return _tensor(value, node.attrs[attribute]) if kinds[attribute] == AttributeProto.TENSOR else value
    except (ValueError, OverflowError):
        raise InputError(f"--set: {attribute} of {subject} takes {wanted}, not {text!r}") from None


def is_settable(node: Node, attribute: str, kind: int) -> bool:
    """A tensor takes its type and shape from the one that it replaces."""
    old = node.attrs.get(attribute)
    if kind == AttributeProto.TENSOR:
        return isinstance(old, Tensor) and old.dtype in NUMPY_TYPES
    return kind in READERS


def _integer(text: str) -> int:
    number = {"true": 1, "false": 0}.get(text.lower())
    if number is None and not re.fullmatch(r"[-+]?[0-9]+(\.0*)?", text):
        raise ValueError(text)
    return int(np.int64(int(text.partition(".")[0]))) if number is None else number


def _element_type(text: str) -> int:
    number = _TYPES.get(_string(text).lower()) or _integer(text)
    if number not in _TYPES.values():
        raise ValueError(text)
    return number


def _float(text: str) -> float:
    """As the file will hold it."""
    with np.errstate(over="ignore"):
        number = float(np.float32(float(text)))
    if math.isnan(number) or math.isinf(number) != math.isinf(float(text)) or "_" in text:
        raise ValueError(text)
    return number


def _string(text: str) -> str:
    text.encode()  # raises on a stray byte from the command line
    if not text:
        raise ValueError(text)
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def _list_of(read: Callable[[str], Any], separator: str = r"\s*,\s*|\s+") -> Callable[[str], tuple[Any, ...]]:
    def read_all(text: str) -> tuple[Any, ...]:
        if text[:1] + text[-1:] in ("[]", "()") and not (text := text[1:-1].strip()):
            return ()
        return tuple(map(read, re.split(separator, text.removesuffix(","))))

    return read_all


def _tensor(words: Sequence[str], old: Tensor) -> Tensor:
    dtype = numpy_type(old.dtype)
    numbers = [float(word) if dtype.kind == "f" else _integer(word) for word in words]
    with np.errstate(over="ignore"):
        array = np.array(numbers).astype(dtype)
    is_intact = np.isfinite(array) == np.isfinite(numbers) if dtype.kind == "f" else array == numbers
    if not np.all(is_intact):
        raise ValueError(words)
    if array.size == 1:
        return Tensor.of(np.full(old.shape, array[0]))
    return Tensor.of(array if len(old.shape) == 1 else array.reshape(old.shape))


READERS: dict[int, tuple[Callable[[str], Any], str]] = {
    AttributeProto.INT: (_integer, "a whole number"),
    AttributeProto.FLOAT: (_float, "a number"),
    AttributeProto.STRING: (_string, "text"),
    AttributeProto.INTS: (_list_of(_integer, r"\s*[,x×]\s*|\s+"), "whole numbers, as in 2,2"),
    AttributeProto.FLOATS: (_list_of(_float), "numbers, as in 0.5,2"),
    AttributeProto.STRINGS: (_list_of(_string), "words, as in Tanh,Relu"),
    AttributeProto.TENSOR: (_list_of(str), "one number of its type, or one for each element"),
}


def written(attribute: str, value: Any) -> str | None:
    """A value as `--set` reads it. None for one that is too long to show, such as a weight."""
    if isinstance(value, Tensor):
        value = tuple(value.numpy().ravel().tolist()) if value.size <= _LONGEST_SHOWN else None
    if isinstance(value, tuple):
        return ",".join(map(shown, value)) if len(value) <= 2 * _LONGEST_SHOWN else None
    if attribute in _ELEMENT_TYPES and isinstance(value, int):
        return type_name(value)
    return shown(value) if isinstance(value, int | float | str) else None


class Field(NamedTuple):
    """An attribute for a form."""

    name: str
    value: str | None
    fallback: str  # what holds without it
    hint: str


def fields_of(node: Node, opset: int) -> Iterator[Field]:
    for name, kind in sorted(kinds_of(node, opset).items(), key=lambda each: each[0] not in node.attrs):
        if is_settable(node, name, kind) and (node.op != "Constant" or name in node.attrs):
            value = written(name, node.attrs.get(name))
            fallback = (
                "as loaded"
                if name in node.attrs and value is None
                else written(name, node.defaults.get(name))
            )
            yield Field(name, value, fallback or "not set", READERS[kind][1].capitalize())


@rule()
def set_attribute(node: Node, editor: HandEditor, setting: Setting) -> Outcome:
    """An attribute takes the value that --set gives, and the shapes below it are inferred again."""
    attribute, value = setting.attribute, setting.value
    if value == () and not node.is_standard:
        value = helper.make_attribute(attribute, [], attr_type=kinds_of(node, editor.opset)[attribute])
    kept = {} if node.op == "Constant" else node.attrs  # its attributes are alternatives
    new = editor.clone(node, **dict.fromkeys(node.attrs) | kept | {attribute: value})
    new.pass_name = node.pass_name
    if node.op == "Constant":
        if value is None:
            return Refusal("a Constant needs a value")
        new.output.const = tensor = constant_tensor(new.attrs)
        new.output.dtype, new.output.shape, new.output.content = tensor.dtype, tensor.shape, None
    slots = (tuple(each is not None for each in new.inputs), tuple(bool(each.name) for each in new.outputs))
    if node.is_standard and (fault := signature_fault(new.op, editor.opset, *slots, tuple(new.attrs))):
        return Refusal(f"it would leave a {node.op} that {fault}")
    keeps_shapes = isinstance(value, float) and node.is_standard and node.op != "Constant"
    for old, successor in zip(node.outputs, new.outputs, strict=True):
        if not node.is_standard and (info := editor.graph.declared.get(old)):
            editor.graph.declared[successor] = without_sizes(info, old)
        editor.redirect(old, successor)
    editor.remove(node)
    editor.infer_with({})
    editor.conclude(keeps_shapes)
    editor.describe(node=node.key, attribute=attribute, text=setting.given)
    subject = f"`{attribute}` of the {node.op_type} `{node.label}`"
    if setting.value is None:
        return f"Remove {subject}."
    # Floats in a list or tensor may be weights, which the shared page must not hold.
    was, now = (
        None if isinstance(each, Tensor) or not node.is_standard else written(attribute, each)
        for each in (node.attr(attribute) if node.op != "Constant" else None, value)
    )
    return f"Set {subject}{f' from {was}' if was else ''}{f' to {now}' if now else ''}."
