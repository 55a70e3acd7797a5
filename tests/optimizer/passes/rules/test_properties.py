"""The matcher against brute force, and its work against the size of the graph."""

import itertools
import random

import pytest

import passlens
from optimizer.engine.options import Options
from optimizer.engine.trace import Trace
from optimizer.files.loading import load
from optimizer.passes.rules import matcher, reach
from optimizer.passes.rules.binding import escape
from optimizer.passes.rules.definitions import read_definitions
from tests.harness import ops, optimized, parse, seeded
from tests.optimizer.passes.rules.writing import SHARE_EXP, STACK_SUMS, SUBTRACT_NEGATED, only, rule_text

KINDS = [("Neg", "", 1), ("Elu", "", 1), ("Elu", "<alpha=2.0>", 1), ("Add", "", 2), ("Sub", "", 2)]


def random_nodes(rng, inputs, count, kinds=KINDS):
    """(output, operator, attributes, operands), producers first."""
    values, nodes = list(inputs), []
    for index in range(count):
        op, attrs, arity = rng.choice(kinds)
        nodes.append((f"v{index}", op, attrs, rng.choices(values, k=arity)))
        values.append(f"v{index}")
    return nodes


def random_outputs(rng, nodes):
    read = {name for node in nodes for name in node[3]}
    return [name for name, *_ in nodes if name not in read or rng.random() < 0.2]


def body(nodes):
    return " ".join(f"[{out}] {out} = {op}{attrs}({', '.join(inputs)})" for out, op, attrs, inputs in nodes)


def model_of(nodes, outputs, inputs=("x", "z")):
    typed = [", ".join(f"float[2] {name}" for name in names) for names in (inputs, outputs)]
    return parse(f"g ({typed[0]}) => ({typed[1]}) {{ {body(nodes)} }}")


def brute_force(pattern, results, nodes, outputs):
    """Every assignment of distinct nodes and every order of operands, straight from the definition."""
    found = set()
    for chosen in itertools.product(
        *([node for node in nodes if node[1:3] == ours[1:3]] for ours in pattern)
    ):
        if len({node[0] for node in chosen}) < len(chosen):
            continue
        for orders in itertools.product(*([n[3], n[3][::-1]] if n[1] == "Add" else [n[3]] for n in chosen)):
            pairs = {(ours[0], theirs[0]) for ours, theirs in zip(pattern, chosen, strict=True)}
            for ours, operands in zip(pattern, orders, strict=True):
                pairs.update(zip(ours[3], operands, strict=True))
            if len(names := dict(pairs)) == len(pairs) and all(
                names[name] not in outputs
                and sum(n[3].count(names[name]) for n in nodes) == sum(n[3].count(name) for n in pattern)
                for name, *_ in pattern
                if name not in results
            ):
                found.add(frozenset(pairs))
    return found


def test_the_matcher_finds_what_brute_force_finds():
    rng = random.Random(0)
    hits = {1: 0, 2: 0, 3: 0}
    for _ in range(1200):
        kinds = rng.sample(KINDS, rng.randint(2, 3))
        wanted, nodes = random_nodes(rng, "abc", rng.randint(1, 3), kinds), random_nodes(rng, "xz", 8, kinds)
        results, outputs = random_outputs(rng, wanted), random_outputs(rng, nodes)
        inputs = [name for name in "abc" if any(name in node[3] for node in wanted)]
        text = rule_text(f"({', '.join(inputs)}) => ({', '.join(results)})", body(wanted), body(wanted))
        pattern = read_definitions(text, "random")[0].match
        graph = load(model_of(nodes, outputs), Options())
        finder = matcher.Matcher(pattern, graph)
        found = {
            frozenset((name, value.name) for name, value in match.values.items())
            for node in graph.sorted_nodes()
            for match in finder.matches(node)
            if not match.flaw and not escape(match, pattern)
        }
        assert found == brute_force(wanted, results, nodes, outputs), (body(wanted), results, body(nodes))
        hits[len(pattern.cones)] += bool(found)
    assert min(hits.values()) >= 10


def test_reach_agrees_with_a_full_search():
    rng = random.Random(1)
    for _ in range(30):
        nodes = random_nodes(rng, "xz", 30)
        graph = load(model_of(nodes, random_outputs(rng, nodes)), Options())
        above = {"x": set(), "z": set()}
        for name, _, _, operands in nodes:
            above[name] = {name}.union(*(above[operand] for operand in operands))
        oracle = reach.Reach(Trace(graph))
        for a, b in rng.sample(list(itertools.product(graph.sorted_nodes(), repeat=2)), 300):
            assert oracle.depends(a.output, on=b.output) == (b.label in above[a.label])


@seeded(25, fires="stack_sums subtract_negated")
def test_every_step_on_a_random_graph_keeps_the_outputs(seed):
    rng = random.Random(seed)
    nodes = random_nodes(rng, "xz", 14, [("Neg", "", 1), ("Add", "", 2), ("Sub", "", 2)])
    return optimized(
        model_of(nodes, random_outputs(rng, nodes)), every_step=True, **only(STACK_SUMS, SUBTRACT_NEGATED)
    )


def deep_chain(n):
    nodes, last = [], "x"
    for i in range(n):
        nodes += [(f"u{i}", "Exp", "", [last]), (f"n{i}", "Neg", "", [last]), (f"d{i}", "Exp", "", [f"n{i}"])]
        nodes.append((last := f"y{i}", "Min", "", [f"u{i}", f"d{i}"]))
    return nodes


def wide_fan_out(n):
    """One Exp serves every match, among many that lead nowhere."""
    nodes = [("u", "Exp", "", ["x"])]
    for i in range(n):
        nodes += [(f"n{i}", "Neg", "", ["x"]), (f"d{i}", "Exp", "", [f"n{i}"])]
        nodes += [
            (f"m{i}", "Neg", "", ["x"]),
            (f"e{i}", "Exp", "", [f"m{i}"]),
            (f"a{i}", "Abs", "", [f"m{i}"]),
        ]
    return nodes


def two_chains(n):
    """Each replacement ties two long chains together."""
    nodes, a, b = [], "x", "z"
    for i in range(n):
        nodes += [(f"s{i}", "Abs", "", ["x"]), (f"p{i}", "Add", "", [f"s{i}", a])]
        nodes += [(f"r{i}", "Relu", "", [b]), (f"q{i}", "Sub", "", [f"s{i}", f"r{i}"])]
        a, b = f"p{i}", f"q{i}"
    return nodes


def nested_skips(n):
    """Each match would make a cycle, through all the matches inside it."""
    nodes, last = [], "z"
    for i in range(n):
        nodes += [(f"s{i}", "Abs", "", ["x"]), (f"p{i}", "Add", "", [f"s{i}", last])]
        nodes.append((last := f"r{i}", "Relu", "", [f"p{i}"]))
    for i in reversed(range(n)):
        nodes.append((f"q{i}", "Sub", "", [f"s{i}", last]))
        last = f"q{i}"
    return nodes


@pytest.mark.parametrize(
    ("build", "rule", "steps_per_block"),
    [
        (deep_chain, SHARE_EXP, 1),
        (wide_fan_out, SHARE_EXP, 1),
        (two_chains, STACK_SUMS, 1),
        (nested_skips, STACK_SUMS, 0),
    ],
)
def test_work_grows_with_the_graph(build, rule, steps_per_block, monkeypatch):
    calls = itertools.count()
    for module, name in [(matcher, "place"), (reach, "_predecessors"), (reach, "_successors")]:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, real=real: (next(calls), real(*args))[1])
    work = []
    for n in (50, 200):
        start, nodes = next(calls), build(n)
        read = {name for node in nodes for name in node[3]}
        result = passlens.optimize(model_of(nodes, [n[0] for n in nodes if n[0] not in read]), **only(rule))
        assert len(result.steps) == n * steps_per_block
        work.append(next(calls) - start)
    assert work[1] <= 4.3 * work[0]


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(matcher, "_FIRST_TRIES", 0)
    nodes, last = [], "z"
    for i in range(30):
        nodes.append((f"v{i}", "Sub" if i % 2 else "Add", "", ["x", last]))
        last = f"v{i}"
    result = passlens.optimize(model_of(nodes, [last]), **only(STACK_SUMS))
    assert len(ops(result)) == 30
    assert any(remark.notice and "too many candidates" in remark.reason for remark in result.remarks)
