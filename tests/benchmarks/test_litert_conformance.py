"""A quick part of onnx's own operator tests. `python -m benchmarks.litert_conformance` runs them all."""

import pytest

pytest.importorskip("ai_edge_litert")

from benchmarks.litert_conformance import RIGHT, WRONG, cases_in, judged  # noqa: E402

FILES = "conv convtranspose gather pad qlinearconv quantizelinear topk"


def test_each_case_is_right_in_litert_or_refused():
    cases = [case for case in cases_in(FILES.split()) if "expanded" not in case.name]  # onnx seeds them
    outcomes = {case.name: judged(case) for case in cases}
    assert {name: reason for name, (outcome, reason) in outcomes.items() if outcome == WRONG} == {}
    assert sum(outcome == RIGHT for outcome, _ in outcomes.values()) > len(cases) / 2
