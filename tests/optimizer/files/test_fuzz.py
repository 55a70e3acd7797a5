"""Seeded mutations of small models. Each gives a result or one clear line, never another exception."""

import json
import random
from contextlib import suppress

import onnx
import pytest
from google.protobuf.message import Message

import passlens
from tests.harness import parse

SEEDS = {
    "convolutions": (
        """g (float[n,8,8,3] x) => (float[n,5] y)
        <int64[8] pads = {0,1,1,0,0,1,1,0}, int64[2] flat = {0,-1}, float[4] scales = {1,2,2,1}> {
            p = Pad(x, pads)
            t = Transpose<perm=[0,3,1,2]>(p)
            c = Conv<kernel_shape=[3,3], strides=[2,2], group=1>(t, w, b)
            bn = BatchNormalization<epsilon=0.1>(c, b, b, b, b)
            u = Transpose<perm=[0,2,3,1]>(bn)
            r = Resize<mode="nearest">(u, "", scales)
            s1, s2 = Split<axis=3, num_outputs=2>(r)
            j = Concat<axis=3>(s2, s1)
            v = Transpose<perm=[0,3,1,2]>(j)
            m = MaxPool<kernel_shape=[4,4], strides=[4,4]>(v)
            f = Reshape(m, flat)
            y = Gemm<transB=1>(f, dense)
        }""",
        {"w": (4, 3, 3, 3), "b": (4,), "dense": (5, 16)},
    ),
    "attention": (
        """g (float[b,s,8] x) => (float[b,s,1] y)
        <int64[1] zero = {0}, int64[1] two = {2}, int64 one = {1}, int64[2] heads = {2,4}> {
            size = Shape(x)
            lead = Slice(size, zero, two)
            split = Concat<axis=0>(lead, heads)
            q = MatMul(x, w)
            h = Reshape(q, split)
            a = Transpose<perm=[0,2,1,3]>(h)
            k = Transpose<perm=[0,2,3,1]>(h)
            length = Gather<axis=0>(size, one)
            real = Cast<to=1>(length)
            scores = MatMul(a, k)
            scaled = Div(scores, real)
            p = Softmax<axis=-1>(scaled)
            o = MatMul(p, a)
            t = Transpose<perm=[0,2,1,3]>(o)
            joined = Reshape(t, size)
            y = ReduceMean<keepdims=1>(joined, two)
        }""",
        {"w": (8, 8)},
    ),
    "control flow": (
        """<ir_version: 10, opset_import: ["": 18, "f": 1]>
        g (bool c, float[2,3] x) => (float[2,3] y) <int64 n = {3}, bool go = {1}> {
            t = Transpose(x)
            k = Constant<value=float[1] {2}>()
            l = Loop<body = b (int64 i, bool more, float[3,2] v) => (bool again, float[3,2] w) {
                again = Identity(more)
                w = If<then_branch = p () => (float[3,2] a) { a = Mul(v, k) },
                       else_branch = q () => (float[3,2] d) { d = f.Twice(t) }>(c)
            }>(n, go, t)
            y = If<then_branch = r () => (float[2,3] e) { e = Transpose(l) },
                   else_branch = s () => (float[2,3] z) { z = Neg(x) }>(go)
        }
        <domain: "f", opset_import: ["": 18]> Twice (x) => (y) { y = Add(x, x) }""",
        {},
    ),
}
OPTIONS = [
    {},
    {},
    {"aggressive": True},
    {"layout": "nhwc", "io_layout": "free"},
    {"max_rank": 3, "shape_op": True},
]
NUMBERS = [0, 1, 2, 3, 4, 7, 9, 100, -1, -2, -100, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]


def seed_model(name):
    text, weights = SEEDS[name]
    return parse(text, weights=weights)


def mutated_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, source = rng.randrange(len(data)), rng.randrange(len(data))
        piece = rng.choice([rng.randbytes(1), data[source : source + 1], data[source : source + 8], b""])
        data[at : at + rng.choice([1, 1, len(piece)])] = piece
    return bytes(data)


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                yield from fields_of(part)


def mutated_fields(model, rng):
    """Gets past protobuf, which most changed bytes do not."""
    for _ in range(rng.randint(1, 3)):
        fields = list(fields_of(model))
        message, field, value = rng.choice(fields)
        peer = rng.choice([other for _, kind, other in fields if kind is field])
        with suppress(ValueError, TypeError):  # a number that the field cannot hold
            if isinstance(value, Message) or rng.random() < 0.1:
                message.ClearField(field.name)
            elif isinstance(value, int | float):
                setattr(message, field.name, rng.choice(NUMBERS))
            elif isinstance(value, str | bytes):
                setattr(message, field.name, peer)
            elif rng.random() < 0.2:
                del value[rng.randrange(len(value))]
            elif rng.random() < 0.2 or field.message_type is not None:
                value.append(rng.choice(peer))
            else:
                value[rng.randrange(len(value))] = rng.choice(peer if isinstance(peer[0], str) else NUMBERS)
    return model.SerializeToString()


MUTATIONS = {
    "bytes.onnx": lambda model, rng: mutated_bytes(model.SerializeToString(), rng),
    "text.onnxtxt": lambda model, rng: mutated_bytes(onnx.printer.to_text(model).encode(), rng),
    "fields.onnx": mutated_fields,
}


def outcome(name, kind, seed, folder):
    """The result for one mutant, once all that can be had from it has been had; None where it is refused."""
    rng = random.Random(seed)
    (folder / kind).write_bytes(MUTATIONS[kind](seed_model(name), rng))
    try:
        result = passlens.optimize(folder / kind, **rng.choice(OPTIONS))
    except passlens.InputError:
        return None
    json.dumps(result.report(), allow_nan=False)
    passlens.optimize(result.model, stop_after=0)  # whatever we write, we can read
    return result


@pytest.mark.parametrize("kind", MUTATIONS)
@pytest.mark.parametrize("name", SEEDS)
def test_a_mutant_gives_a_result_or_a_refusal(name, kind, tmp_path):
    assert passlens.optimize(seed_model(name)).steps
    refused = [outcome(name, kind, seed, tmp_path) is None for seed in range(150)]
    assert any(refused) and not all(refused)
