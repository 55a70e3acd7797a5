"""Lower a model to TFLite, and run the file in LiteRT within the test's own process."""

import numpy as np
import pytest

import passlens
from optimizer.run.tflite import require_writable
from tests.harness import faults, random_feeds, run

interpreter = pytest.importorskip("ai_edge_litert.interpreter")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")


def file_of(result):
    from optimizer.files.tflite import serialized

    require_writable(result.trace, result.options)
    return bytes(serialized(result.trace.at(len(result.steps))))


def loaded(data, xnnpack):
    kinds = interpreter.OpResolverType
    kind = kinds.AUTO if xnnpack else kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    session = interpreter.Interpreter(model_content=data, num_threads=1, experimental_op_resolver_type=kind)
    session.allocate_tensors()
    return session


def run_file(data, feeds, xnnpack):
    """The outputs by name."""
    session = loaded(data, xnnpack)
    (signature,) = session._get_full_signature_list().values()
    for name, index in signature["inputs"].items():
        session.set_tensor(index, feeds[name])
    session.invoke()
    return {name: session.get_tensor(index) for name, index in signature["outputs"].items()}


def operators(data):
    """Each as "CONV_2D:int8", with the type of its result."""
    details = loaded(data, xnnpack=False)._get_ops_details()
    return [f"{each['op_name']}:{np.dtype(each['result_types'][0])}" for each in details]


def converted(model, *, feeds=None, atol=1e-5, **options):
    """The result and its file. Both give the outputs of `model`, the file with XNNPACK and without."""
    result = passlens.optimize(model, target="litert", **options)
    assert not faults(result)
    data, feeds = file_of(result), feeds or random_feeds(model)
    names, expected = [info.name for info in model.graph.output], run(model, feeds)
    answers = [[run_file(data, feeds, xnnpack)[name] for name in names] for xnnpack in (False, True)]
    for answer in (*answers, run(result.model, feeds)):
        for want, got in zip(expected, answer, strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=atol)
    return result, data
