"""`--add-output` and `--rename`: edits of the interface alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

import onnx

from optimizer.engine.rule import Outcome, rule
from optimizer.errors import InputError, Refusal, unknown
from optimizer.ir.dims import format_shape
from optimizer.ir.graph import Graph, Node, Value, present
from optimizer.ir.types import type_name
from optimizer.passes.edits.declarations import declare
from optimizer.passes.edits.editor import HandEditor


@rule()
def add_output(node: Node | None, editor: HandEditor, value: Value) -> Outcome:
    """An inner tensor becomes the last output, as --add-output asks."""
    if value.name in (info.name for info in editor.header.output):
        return None
    info = editor.header.output.add(name=value.name)
    stated = editor.graph.declared.get(value)
    if value.type is not None:
        info.type.CopyFrom(value.type)
    elif value.dtype and value.shape is not None:
        info.type.tensor_type.elem_type = value.dtype
        declare(info, value, None, editor.header)
    elif stated and stated.type.tensor_type.HasField("shape"):
        info.CopyFrom(stated)
    else:
        unknown_part = "rank" if value.dtype else "type"
        return Refusal(
            f"an output needs a {unknown_part}, and that of this tensor is unknown; choose another"
        )
    editor.append_output(value)
    kind = f", {type_name(value.dtype)} {format_shape(value.shape)}" if value.shape is not None else ""
    return f"Add the output `{value.name}`{kind}."


def port_names(graph: Graph) -> list[str]:
    main = graph.main
    return list(dict.fromkeys([*(v.name for v in main.inputs), *(info.name for info in main.proto.output)]))


def renamings(texts: Sequence[str], graph: Graph) -> list[dict[str, str]]:
    """The renamings of each step. All apply at once, so names can be swapped; a cycle is one step."""
    ports = port_names(graph)
    values = [v for node in graph.nodes() for v in (*present(node.inputs), *node.outputs)]
    values += [*graph.held, *(v for node in graph.nodes() for body in node.bodies for v in body.inputs)]
    inner = {value.name for value in values if not (value.is_output and value.name in ports)} - {*ports}
    wanted: dict[str, str] = {}
    for old, new in (pair for text in texts for pair in _pairs(text, ports, inner)):
        if wanted.setdefault(old, new) != new:
            raise InputError(f"--rename gives {old!r} two names, {wanted[old]!r} and {new!r}; keep one")
    wanted = {old: new for old, new in wanted.items() if old != new}
    after = [wanted.get(name, name) for name in ports]
    for old, new in wanted.items():
        if after.count(new) > 1 or new in inner:
            holder = "a tensor inside the model" if new in inner else "another input or output"
            raise InputError(f"--rename: {old!r} cannot become {new!r}, the name of {holder}; choose another")
    steps = []
    while wanted:
        start = next((old for old, new in wanted.items() if new not in wanted), next(iter(wanted)))
        step = {start: wanted.pop(start)}
        while (start := step[start]) in wanted:
            step[start] = wanted.pop(start)
        steps.append(step)
    return steps


def _pairs(text: str, ports: Collection[str], inner: Collection[str]) -> Iterator[tuple[str, str]]:
    """A name may hold commas and equals signs, so the model decides where the old one ends."""
    readings = [(text[: sign.start()], text[sign.end() :]) for sign in re.finditer("=", text)]
    known = [(old if old in ports else old.strip(), new) for old, new in readings]
    if not readings:
        raise InputError(f"--rename cannot read {text!r}; write OLD=NEW, as in input.1=image")
    if not (known := [(old, new) for old, new in known if old in ports]):
        if (name := readings[0][0]) in inner:
            raise InputError(f"--rename: {name!r} is no input or output; make it one with --add-output")
        raise InputError(f"--rename: {unknown('input or output', name, ports)}")
    old, new = known[-1]
    for comma in re.finditer(",", new):
        rest = new[comma.end() :]
        if any(rest.lstrip().startswith(f"{name}=") for name in ports):
            yield from _pairs(rest, ports, inner)
            new = new[: comma.start()]
            break
    if not new.strip() or not new.strip().isprintable():
        raise InputError(f"--rename: {new!r} is no name for {old!r}; write OLD=NEW with printable text")
    yield old, new.strip()


@rule()
def rename_port(_: None, editor: HandEditor, names: Mapping[str, str]) -> Outcome:
    """An input or output takes the name that --rename gives."""
    graph, header = editor.graph, editor.header
    main, kinds = graph.main, dict.fromkeys(names, "output")
    if graph.proto.training_info:
        return Refusal("the model's training_info reads tensors by name; clear it first")
    for slot, old in enumerate(main.inputs):
        if old.name in names:
            if old in graph.held or any(node.scope.is_sealed for node, _ in old.uses):
                return Refusal("a sparse weight or the body of an unknown operator relies on this name")
            new = editor.renew_input(slot)
            new.name, kinds[old.name] = names[old.name], "input"
            editor.keep_equal(old, new)
            graph.declared[new] = onnx.ValueInfoProto(name=new.name, type=graph.declared[old].type)
    outputs = {slot: names[info.name] for slot, info in enumerate(header.output) if info.name in names}
    makers = dict.fromkeys(filter(None, (main.outputs[slot].producer for slot in outputs)))
    for node, successor in editor.renew(makers).items():
        for pair in zip(node.outputs, successor.outputs, strict=True):
            editor.keep_equal(*pair)
    for slot, name in outputs.items():
        if main.outputs[slot].producer:
            main.outputs[slot].name = name
        elif main.outputs[slot] not in main.inputs:  # a weight
            editor.set_output(main, slot, main.outputs[slot])
    for info in (*header.input, *header.output):
        info.name = names.get(info.name, info.name)
    for annotation in header.quantization_annotation:
        annotation.tensor_name = names.get(annotation.tensor_name, annotation.tensor_name)
    editor.describe(names=dict(names))
    parts = [f"the {kinds[old]} `{old}` to `{new}`" for old, new in names.items()]
    return f"Rename {', and '.join(parts)}."
