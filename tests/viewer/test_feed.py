"""The feed and the groups, held against the trace itself."""

import onnx
import pytest

import passlens
from sample_models.build import MODELS, build
from tests.harness import optimized
from tests.viewer.test_graph import layered_model
from viewer.payloads import groups
from viewer.payloads.feed import Feed, is_drawn
from viewer.runs.samples import catalogue, sample_path


@pytest.mark.parametrize("name", MODELS)
def test_each_teaching_model_is_what_the_script_builds_and_optimizes_right(name):
    assert onnx.load(sample_path(name)) == build(name)
    assert optimized(build(name), atol=1e-4).steps


@pytest.mark.parametrize("options", [{}, {"layout": "nhwc", "io_layout": "nhwc"}])
@pytest.mark.parametrize("name", [sample["name"] for sample in catalogue()])
def test_replaying_the_feed_gives_the_graph_after_every_step(name, options):
    trace = passlens.optimize(sample_path(name), **options).trace
    snapshot = trace.at(0)
    wiring, values = {}, {0}
    for index, entry in enumerate(Feed(trace).entries(0, len(trace.steps) + 1)):
        values |= {row[0] for row in entry.get("values", ())}
        for id in entry.get("gone", ()):
            wiring.pop(id)
        wiring |= {row.id: row.inputs for row in entry.get("nodes", ())} | dict(entry.get("rewired", ()))
        snapshot.seek(index)
        nodes = {n.id: [v.id if v else 0 for v in ins] for n, ins in snapshot.nodes.items() if is_drawn(n)}
        assert {id: inputs for id, inputs in wiring.items() if id > 0} == nodes
        assert {id for inputs in wiring.values() for id in inputs} <= values


def group_names(model):
    first = Feed(passlens.optimize(model, stop_after=0).trace).entries(0, 1)[0]
    return [first["groups"][row.group].name for row in first["nodes"] if row.kind == "op"], first["groups"]


def test_groups_follow_names_without_the_wrapper():
    names, found = group_names(layered_model(layers=5))
    assert names == [f"layers.{layer}" for layer in range(5) for _ in range(19)]
    assert {group.parent for group in found[1:]} == {0}


def test_groups_follow_the_exporters_metadata():
    model = layered_model(layers=5)
    for node in model.graph.node:
        scopes = ["", "net", f"net.{node.name.split('/')[2]}", "op"]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(scopes))
        node.name = ""
    assert set(group_names(model)[0]) == {f"layers.{layer}" for layer in range(5)}


def test_nodes_that_prepare_weights_fold_away_with_their_readers():
    model = layered_model(layers=5)
    graph = model.graph
    adds = [node for node in graph.node if node.op_type == "Add"]
    for layer, add in enumerate(adds):
        graph.initializer.append(onnx.helper.make_tensor(f"w{layer}", onnx.TensorProto.INT8, [3], [1, 2, 3]))
        add.input[1] = f"bias{layer}"
        cast = onnx.helper.make_node("Cast", [f"w{layer}"], [add.input[1]], f"weights/{layer}", to=1)
        graph.node.insert(layer, cast)
    names, found = group_names(model)
    assert names[:5] == [group.name for group in found[1:]] == [f"layers.{layer}" for layer in range(5)]


def test_a_graph_without_names_is_cut_into_parts_of_bounded_size():
    model = layered_model(layers=200)
    for node in model.graph.node:
        node.name = ""
    names, found = group_names(model)
    assert "" not in names
    parents = [group.parent for group in found]
    assert max(map(parents.count, set(parents))) <= groups.MOST_MEMBERS
