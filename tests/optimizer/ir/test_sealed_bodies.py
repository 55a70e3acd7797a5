"""The body of an operator that passlens does not know is written as it was read."""

import onnx
import pytest

import passlens
from tests.harness import ops, parse

BODY = """b (float[2,3] x, float[2] unused) => (float[9] y, float[2] k)
<float[2] k = {1, 2}, float[2] l = {1, 2}> {
    t = Transpose<perm=[1,0]>(x)
    u = Transpose<perm=[1,0]>(t)
    c = Constant<value_float=1.0>()
    dead = Add(k, l)
    m = Mul(u, c)
    y = Sum(m, w, outer)
}"""
SEARCH = f"""s = v.Search<decoder={BODY}, encoder={BODY}>(x)"""
HEADER = '<ir_version: 10, opset_import: ["": 18, "v": 1]>'


def bodies(graph):
    found = [a.g for node in graph.node for a in node.attribute if a.name in ("decoder", "encoder")]
    return [onnx.printer.to_text(body) for body in found]


@pytest.mark.parametrize("options", [{}, {"aggressive": True}])
def test_a_foreign_body_stays_while_the_rest_is_optimized(options):
    model = parse(
        f"""{HEADER} g (float[2,3] x) => (float[2,3] z) {{
            outer = Identity(x)  {SEARCH}  i = Identity(s)  z = Add(i, twin)
        }}""",
        weights={"w": (2, 3), "twin": (2, 3)},
    )
    result = passlens.optimize(model, **options)
    assert ops(result) == ["Identity", "Search", "Add"]
    assert bodies(result.model.graph) == bodies(model.graph)
    assert {tensor.name for tensor in result.model.graph.initializer} == {"w", "twin"}
    onnx.checker.check_model(result.model)


def test_a_foreign_body_moves_whole_out_of_a_branch():
    model = parse(
        f"""{HEADER} g (float[2,3] x) => (float[2,3] z) <bool yes = {{1}}> {{
            outer = Relu(x)
            z = If<then_branch=p () => (float[2,3] s) {{ {SEARCH} }},
                   else_branch=q () => (float[2,3] n) {{ n = Neg(x) }}>(yes)
        }}""",
        weights={"w": (2, 3)},
    )
    result = passlens.optimize(model)
    assert ops(result) == ["Relu", "Search"]
    assert bodies(result.model.graph) == bodies(model.graph.node[1].attribute[0].g)
