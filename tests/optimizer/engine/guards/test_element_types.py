import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import passlens
from optimizer.ir.schemas import schema_of
from optimizer.targets.onnxruntime import kernels
from tests.harness import ops, optimized, parse, reasons


def test_refuses_a_type_that_the_schema_forbids():
    text = """g (float[4,5] x) => (float[4,1,5] y) <int64[3] a = {0,5,1}, int64[3] b = {0,1,5}> {
        q = Cast<to=19>(x)  r = Reshape(q, a)  u = Reshape(r, b)  y = Cast<to=1>(u) }"""
    result = passlens.optimize(parse(text, 19))
    onnx.checker.check_model(result.model, full_check=True)
    assert "float8e5m2, which opset 19 lacks" in reasons(result)


@pytest.mark.parametrize("dtype", [TensorProto.INT4, TensorProto.UINT4])
def test_refuses_a_type_for_which_onnxruntime_has_no_kernel(dtype):
    text = f"""g (float[6,1,4] x) => (float[1,6,4] y) {{
        q = QuantizeLinear<output_dtype={dtype}>(x, s)
        t = Transpose<perm=[1,0,2]>(q)
        y = DequantizeLinear(t, s) }}"""
    result = optimized(text, opset=21, weights={"s": np.array(0.3, np.float32)})
    assert "int4, which onnxruntime cannot run" in reasons(result)


def test_a_model_that_onnxruntime_cannot_run_anyway_is_still_optimized():
    text = """g (bfloat16[2,3] x, bfloat16[3,4] w, bfloat16[4] b) => (bfloat16[2,4] y) {
        t = Transpose(x)  g = Gemm<transA=1>(t, w, b)  y = Relu(g) }"""
    assert ops(passlens.optimize(parse(text))) == ["Gemm", "Relu"]


@pytest.mark.parametrize("opset", [13, 18, 21])
def test_what_is_taken_for_certain_has_a_kernel(opset):
    for op, kinds in kernels._CERTAIN.items():
        schema = schema_of(op, opset)
        parameter = (
            schema.outputs if op in ("Where", "ConstantOfShape", "QuantizeLinear") else schema.inputs
        )[0]
        for kind in kinds:
            assert kernels._has_kernel(op, frozenset({(parameter.type_str, kind)}), opset), (op, kind)


def test_an_ordinary_model_does_not_wait_for_onnxruntime(tmp_path):
    text = """g (float[N,1,4] x, float[4,2] w) => (float[N,2] y) <int64[2] k = {-1,4}> {
        t = Transpose<perm=[1,0,2]>(x)  r = Reshape(t, k)  u = Transpose(r)  y = Gemm<transA=1>(u, w) }"""
    onnx.save(parse(text), path := tmp_path / "m.onnx")
    code = "import sys, passlens; assert passlens.optimize(sys.argv[1]).steps; print(sorted(sys.modules))"
    assert "'onnxruntime'" not in subprocess.check_output([sys.executable, "-c", code, path], text=True)


def test_a_constant_needs_no_kernel():
    assert ops(optimized("g () => (int16[2] y) <int16[2] c = {1,2}> { y = Neg(c) }")) == ["Constant"]
