"""`--rename`, `--add-output`, `--bypass` and `--set`, each against a model that was written that way."""

import numpy as np
import onnx
import pytest

import passlens
from optimizer.debug.verify.comparison import verify_result
from optimizer.engine.rule import Fidelity
from optimizer.run import editing
from optimizer.run.summary import before_and_after
from passlens import InputError
from passlens.cli import main
from tests.harness import assert_same_outputs, attribute, faults, parse, random_feeds, reasons

NET = """g (float[1,2,8,8] x) => (float[1,3,8,8] y) {
    [conv] a = Conv<pads=[1,1,1,1]>(x, w)
    [act] b = LeakyRelu<alpha=0.5>(a)
    c = Sigmoid(b)
    [last] y = Softmax<axis=1>(c)
}"""
WEIGHTS = {"w": (3, 2, 3, 3)}
LOADING = editing._runtime_fault


@pytest.fixture(autouse=True)
def without_a_child_process(monkeypatch):
    """The tests run each result themselves."""
    monkeypatch.setattr(editing, "_runtime_fault", lambda *_: None)


def net(*replacements):
    text = NET
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        text = text.replace(old, new)
    return parse(text, weights=WEIGHTS)


def ports(model):
    return [onnx.printer.to_text(onnx.helper.make_graph([], "g", model.graph.input, model.graph.output))]


def edited(model, expected, **options):
    """The result, once it declares and computes what `expected` does, and step 0 is still the original."""
    result = passlens.optimize(model, **options)
    assert not faults(result)
    for wanted, step in ((model, 0), (expected, result.trace.edits), (expected, len(result.steps))):
        after = result.model_at(step)
        onnx.checker.check_model(after, full_check=True)
        assert ports(after) == ports(wanted)
        assert_same_outputs(wanted, after, random_feeds(wanted, {"h": 8}))
    return result


@pytest.mark.parametrize(
    ("words", "replacements"),
    [
        (["--rename", "x=image"], [" x)", " image)", "(x,", "(image,"]),
        (["--add-output", "a"], [" y) {", " y, float[1,3,8,8] a) {"]),
        (["--bypass", "act"], ["Sigmoid(b)", "Sigmoid(a)"]),
        (["--set", "conv.strides=2,2"], ["pads=", "strides=[2,2], pads=", "[1,3,8,8]", "[1,3,4,4]"]),
        (["--batch", "3"], ["float[1,", "float[3,"]),
    ],
)
def test_each_edit_on_the_command_line(words, replacements, tmp_path, capsys):
    onnx.save(net(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **random_feeds(net()))
    files = [str(tmp_path / name) for name in ("m.onnx", "out.onnx", "x.npz")]
    assert main(["optimize", files[0], "-o", files[1], "--inputs", files[2], "--verify", *words]) == 0
    assert "Same outputs as the edited model" in capsys.readouterr().out
    expected, written = net(*replacements), onnx.load(files[1])
    assert ports(written) == ports(expected)
    assert_same_outputs(expected, written, random_feeds(expected))


def test_edits_are_the_first_steps_and_name_the_model_as_loaded():
    expected = net(
        " y) {",
        " y, float[1,3,8,8] f) {",
        "b = LeakyRelu<alpha=0.5>",
        "f = Identity",
        "(b)",
        "(f)",
        "axis=1",
        "axis=2",
    )
    result = edited(net(), expected, rename={"b": "f"}, bypass="act", add_output="b", set={"last.axis": 2})
    assert [step.rule for step in result.steps[:4]] == [
        "add_output",
        "set_attribute",
        "bypass_node",
        "rename_port",
    ]
    assert {step.fidelity for step in result.steps[:4]} == {Fidelity.EDIT}


@pytest.mark.parametrize("name", ["a.b", "a,b", "a=b", "a b", "'a\"", "-a", "a.alpha=1", "ü/$(x)"])
def test_names_may_hold_anything(name, tmp_path):
    model = net()
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.node[2].input[0] = name
    model.graph.node[3].name = f"{name}2"
    onnx.save(model, path := tmp_path / "m.onnx")
    words = [
        "--set",
        f"{name}.alpha=0.25",
        "--bypass",
        f"{name}2",
        "--add-output",
        name,
        "--rename",
        f"{name}={name}{name}",
    ]
    assert main(["optimize", str(path), "-o", str(path), *words]) == 0
    graph = onnx.load(path).graph
    assert [each.name for each in graph.output] == ["y", name * 2]
    assert [(n.op_type, [a.f for a in n.attribute]) for n in graph.node[1:]] == [
        ("LeakyRelu", [0.25]),
        ("Sigmoid", []),
    ]


def test_a_node_without_a_name_goes_by_its_output_or_its_label():
    expected = net("Softmax<axis=1>(c)", "Softmax<axis=1>(b)")
    label = edited(net(), expected, bypass="c").steps[0].removed[0].label
    edited(net(), expected, bypass=label)


def test_names_can_be_swapped_and_passed_on():
    text = "g (float[2] {}, float[2] {}) => (float[2] {}) {{ {} = Sub({}, {}) }}"
    model = parse(text.format(*"abyyab"))
    assert len(edited(model, parse(text.format(*"bayyba")), rename=["a=b", "b=a"]).steps) == 1
    edited(model, parse(text.format(*"byzzby")), rename="a=b, b=y, y=z", passes=[])


def test_the_inputs_of_the_original_serve_after_a_swap_and_a_new_batch():
    model = parse("g (float[1,2] a, float[1,1] b) => (float[1,2] y) { y = Sub(a, b) }")
    result = passlens.optimize(model, rename="a=b,b=a", batch="n", inputs=random_feeds(model))
    verdict = verify_result(result)
    assert verdict.runs[-1] == "`b` [3, 2], `a` [3, 1]" and "A batch of 3 samples gives" in verdict.notes[-1]


def test_renames_a_weight_that_is_an_input_and_an_input_that_is_an_output():
    text = "g (float[2] {0}, float[2] {1}) => (float[2] y, float[2] {0}) {{ y = Add({0}, {1}) }}"
    edited(
        parse(text.format("x", "w"), weights={"w": (2,)}),
        parse(text.format("p", "q"), weights={"q": (2,)}),
        rename={"x": "p", "w": "q"},
    )


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        *((f"conv.strides={text}", [2, 1]) for text in ["2,1", "[2, 1]", "(2,1,)", "2 1", "2x1", " 2 , 1 "]),
        ("act.alpha=1", 1.0),
        ("act . alpha = -2.5e-1", -0.25),
        ("last.axis=-2", -2),
    ],
)
def test_values_are_read_by_the_schema(setting, value):
    name = setting.partition("=")[0].partition(".")[2].strip()
    assert attribute(passlens.optimize(net(), set=setting, passes=[]), name) == value


def test_two_edits_may_need_each_other():
    text = "g (float[2] x) => ({0}[2] y) {{ [p] a = Cast<to={1}>(x) [q] b = Cast<to={1}>(x) y = Add(a, b) }}"
    edited(
        parse(text.format("double", 11)), parse(text.format("float", 1)), set=["p.to=float32", "q.to=FLOAT"]
    )
    expected = net("pads=[1,1,1,1]", 'auto_pad="SAME_UPPER"')
    edited(net(), expected, set={"conv.auto_pad": "SAME_UPPER", "conv.pads": None})


def test_sizes_below_an_edit_are_not_folded_at_their_old_values():
    text = """g (float[1,2,{0},8] x) => (int64[1] y) {{
        [pool] a = {1}(x)
        s = Shape<start=2, end=3>(a)
        y = Min(s, four)
    }}"""
    weights = {"four": np.array([4]), "w": (2, 2, 7, 1)}
    edited(
        parse(text.format(8, "GlobalMaxPool"), weights=weights),
        parse(text.format(8, "Identity"), weights=weights),
        bypass="pool",
    )
    # The Conv proves that h is at least 7, and that must be forgotten with it.
    text = (
        text.replace("(x)", "(x{2})")
        .replace("end=3>(a)", "end=3>(x)\nz = Relu(a)")
        .replace(" y) ", " y, float[1,2,?,8] z) ")
    )
    result = passlens.optimize(parse(text.format("h", "Conv", ", w"), weights=weights), bypass="pool")
    expected = parse(text.format("h", "Identity", ""), weights=weights)
    assert_same_outputs(expected, result.model, random_feeds(expected, {"h": 2}))


def test_an_edit_reaches_into_bodies_and_through_them():
    text = """g (float[1,2,4,4] x, bool c) => (float[1,2,{0},{0}] y) {{
        [pool] a = MaxPool<kernel_shape=[1,1], strides=[{1},{1}]>(x)
        y = If(c) <then_branch = p () => (float[1,2,{0},{0}] t) {{ [inner] t = {2}(a) }},
                   else_branch = q () => (float[1,2,{0},{0}] e) {{ e = Abs(a) }}>
    }}"""
    edited(
        parse(text.format(4, 1, "Neg")),
        parse(text.format(2, 2, "Identity")),
        set="pool.strides=2,2",
        bypass="inner",
    )


def test_bypass_passes_on_the_data_and_not_a_weight_or_a_gate():
    text = "g (float[2,3] x) => (float[2,3] y) {{ s = ReduceMax(x) [m] t = {} [n] y = {} }}"
    model, expected = (
        parse(text.format(*each), weights={"w": (2, 3)})
        for each in [("Mul(s, x)", "Add(w, t)"), ("Relu(x)", "Identity(x)")]
    )
    edited(model, expected, bypass="m,n")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bypass": "convv"}, "no node 'convv'.*conv"),
        ({"set": "atc.alpha=1"}, "no node 'atc'.*act"),
        ({"set": "conv.stride=2"}, "no attribute 'stride'.*strides"),
        ({"set": "conv.W=2"}, "W is an input"),
        ({"set": "conv.strides"}, "NODE.ATTRIBUTE=VALUE"),
        ({"set": "conv.strides=two"}, "whole numbers"),
        ({"set": "act.alpha="}, "takes a number"),
        ({"set": "last.axis=1.5"}, "a whole number"),
        ({"set": ["last.axis=1", "last.axis=2"]}, "two values"),
        ({"set": "last.axis=7"}, "--set last.axis=7 would leave the model invalid"),
        (
            {"set": ["act.alpha=2", "conv.group=2", "last.axis=2"]},
            "--set conv.group=2 would leave .* Conv 'conv'",
        ),
        ({"add_output": "act"}, "is a node.*'b'"),
        ({"add_output": "q"}, "no tensor 'q'"),
        ({"rename": "z=a"}, "no input or output 'z'; choose from x, y"),
        ({"rename": "a=z"}, "--add-output"),
        ({"rename": "x=y"}, "another input or output"),
        ({"rename": "x=w"}, "a tensor inside"),
        ({"rename": "x="}, "no name"),
        ({"rename": ["x=p", "x=q"]}, "two names"),
        ({"batch": 0}, "from 1 up"),
        ({"batch": "-1"}, "a name such as n"),
        ({"bypass": "act", "skip_step": 1}, "is the edit --bypass act"),
        ({"bypass": "act", "skip_rule": "bypass_node"}, "would drop an edit"),
        ({"bypass": "last", "cut_to": "b"}, "no node in the cut 'last'"),
    ],
)
def test_a_mistake_gets_one_line(options, words):
    with pytest.raises(InputError, match=words):
        passlens.optimize(net(), **options)


@pytest.mark.parametrize(
    ("body", "words", "cause"),
    [
        ("[n] t = Cast<to=1>(i) y = Add(t, x)", ["--bypass", "n"], "inconsistent type"),
        ("[n] t, u = Split<num_outputs=2>(x) y = Concat<axis=0>(u, t)", ["--bypass", "n"], "'u' is read too"),
        ('[n] y = Pad<mode="edge">(x, none)', ["--set", "n.mode=sideways"], "onnxruntime cannot"),
    ],
)
def test_an_invalid_model_is_not_written(body, words, cause, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(editing, "_runtime_fault", LOADING)
    model = parse(
        f"g (float[2] x, int64[2] i) => (float[2] y) {{ {body} }}", weights={"none": np.array([0, 0])}
    )
    onnx.save(model, tmp_path / "m.onnx")
    assert main(["optimize", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "out.onnx"), *words]) == 2
    assert cause in (message := capsys.readouterr().err) and message.count("\n") == 1
    assert not (tmp_path / "out.onnx").exists()


def test_an_operator_that_onnxruntime_lacks_is_no_fault_of_the_edit(monkeypatch):
    monkeypatch.setattr(editing, "_runtime_fault", LOADING)
    header = '<ir_version: 10, opset_import: ["": 18, "vendor": 1]>'
    model = parse(header + "g (float[2] x) => (float[2] y) { [n] y = vendor.Magic<level=1>(x) }")
    assert attribute(passlens.optimize(model, set="n.level=3"), "level") == 3


@pytest.mark.parametrize(
    "options", [{"passes": "cleanup"}, {"passes": "edits"}, {"stop_after": 0}, {"target": "qnn"}]
)
def test_no_option_drops_an_edit(options):
    expected = net("Sigmoid(b)", "Sigmoid(a)", " y", " z")
    result = edited(net(), expected, bypass="act", rename="y=z", **options)
    assert ("holds no edit back" in reasons(result)) == ("stop_after" in options)


@pytest.mark.parametrize("pin", ["x=1,2,8,8", "image=4,2,8,8", "-1,2,8,8", "h=8"])
def test_pins_and_layouts_go_with_edits(pin):
    model = net("8,8]", "h,8]")
    result = passlens.optimize(
        model, input_shape=pin, rename="x=image", batch=4, add_output="a", io_layout="nhwc"
    )
    assert [d.dim_value for d in result.model.graph.input[0].type.tensor_type.shape.dim] == [4, 8, 8, 2]
    assert set(result.io) == {"image", "y", "a"} and "stays" not in reasons(result)


def test_minus_one_for_a_fixed_size_points_to_batch():
    assert "--batch" in reasons(passlens.optimize(net(), input_shape="x=-1,2,8,8"))


@pytest.mark.parametrize("target", [None, "qnn"])
def test_the_figures_before_are_those_of_the_edited_model(target):
    text = """g (float[N,2,8,8] x) => (float[N,8,3,8] y) {
        [conv] a = Conv(x, w)  [same] b = Identity(a)  [turn] y = Transpose<perm=[0,2,1,3]>(b)
    }"""
    small, large = (parse(text.replace("N", size), weights={"w": (3, 2, 1, 1)}) for size in "14")
    result = passlens.optimize(small, batch=4, target=target)
    written = passlens.optimize(large, target=target)
    for key in ["before", "after", *["target"] * bool(target)]:
        assert result.report()[key] == written.report()[key]
    assert result.report()["before"]["transpose_bytes"] == 4 * 3 * 8 * 8 * 4
    assert list(before_and_after(result))[1:4] == list(before_and_after(written))[1:4]
