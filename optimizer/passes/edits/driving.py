"""Reads the edits that the options ask for, and makes a step of each."""

from __future__ import annotations

from collections.abc import Iterator

from optimizer.engine.options import Options
from optimizer.engine.trace import Step, Trace
from optimizer.ir.lookup import tensors_named
from optimizer.passes.edits.attributes import set_attribute, settings
from optimizer.passes.edits.batch.driving import change_batch
from optimizer.passes.edits.bypass import bypass_node
from optimizer.passes.edits.editor import HandEditor
from optimizer.passes.edits.names import NodeNames
from optimizer.passes.edits.ports import add_output, rename_port, renamings


def make_edits(trace: Trace, options: Options) -> Iterator[Step | None]:
    """Yields each step while the graph is as it left it. Raises `InputError` for a refused edit."""
    graph, editor = trace.graph, HandEditor(trace, options)
    is_cut = bool(options.cut_from or options.cut_to)
    names = NodeNames(graph.sorted_nodes(), is_cut)
    tensors = tensors_named(graph, "--add-output", options.add_output, "tensor" + " in the cut" * is_cut)
    wanted = settings(options.set, names, graph.opset)
    bypassed = names.several("--bypass", options.bypass)
    for value in tensors:
        yield editor.make(add_output, [("add_output", value.name)], value.producer, value)
    for setting in wanted:
        yield editor.make(
            set_attribute, [("set", setting.text)], names.live(graph, "--set", setting.node), setting
        )
    for node in bypassed:
        yield editor.make(bypass_node, [("bypass", names.of(node))], names.live(graph, "--bypass", node))
    if options.batch:
        yield editor.make(change_batch, [("batch", str(options.batch))], None, options.batch)
    for step in renamings(options.rename, graph):
        yield editor.make(rename_port, [("rename", f"{old}={new}") for old, new in step.items()], None, step)
