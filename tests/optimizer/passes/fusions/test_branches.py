from functools import partial

import numpy as np
import pytest

from tests.harness import ops, optimized

fused = partial(optimized, passes=["cleanup", "fusions"], every_step=True)


@pytest.mark.parametrize(("condition", "left"), [(1, ["Exp", "Add"]), (0, ["Exp", "Neg"])])
def test_the_taken_branch_replaces_the_if(condition, left):
    result = fused(f"""
        g (float[3] x) => (float[3] y) <bool c = {{{condition}}}> {{
            e = Exp(x)
            y = If(c) <
                then_branch = one () => (float[3] p) <float[3] k = {{1, 2, 3}}> {{ p = Add(e, k) }},
                else_branch = two () => (float[3] q) {{ q = Neg(e) }}>
        }}""")
    assert ops(result) == left


@pytest.mark.parametrize("flag", [False, True])
def test_nested_bodies_move_out_with_the_branch(flag):
    result = fused(
        """
        g (float[3] x, bool flag) => (float[3] y, float[3] z) <bool c = {1}, int64 trips = {3}> {
            y, z = If(c) <
                then_branch = one () => (float[3] p, float[3] q) {
                    local = Sin(x)
                    p = Loop(trips, , local) <
                        body = again (int64 i, bool go, float[3] sum) => (bool more, float[3] next) {
                            more = Identity(go)
                            next = If(flag) <
                                then_branch = up () => (float[3] u) { u = Add(sum, local) },
                                else_branch = down () => (float[3] d) { d = Sub(sum, x) }>
                        }>
                    q = Constant<value = float[3] {1, 2, 3}>()
                },
                else_branch = two () => (float[3] r, float[3] s) { r = Neg(x)  s = Abs(x) }>
        }""",
        feeds={"x": np.float32([1, 2, 3]), "flag": np.array(flag)},
    )
    assert ops(result) == ["Sin", "Loop", "Constant"]


def test_a_name_of_the_branch_may_be_in_use_in_another_body():
    result = fused("""
        g (float[3] x, bool flag) => (float[3] y) <bool c = {1}> {
            a = If(c) <
                then_branch = one () => (float[3] p) { t = Sin(x)  p = Exp(t) },
                else_branch = two () => (float[3] q) { q = Neg(x) }>
            y = If(flag) <
                then_branch = three () => (float[3] p) { t = Cos(a)  p = Abs(t) },
                else_branch = four () => (float[3] q) { q = Neg(a) }>
        }""")
    assert ops(result) == ["Sin", "Exp", "If"]


def test_a_condition_that_the_caller_can_override_stays():
    result = fused("""
        g (float[3] x, bool c) => (float[3] y) <bool c = {1}> {
            y = If(c) <
                then_branch = one () => (float[3] p) { p = Exp(x) },
                else_branch = two () => (float[3] q) { q = Neg(x) }>
        }""")
    assert ops(result) == ["If"]
