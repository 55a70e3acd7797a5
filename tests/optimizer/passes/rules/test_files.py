"""Reading rule files, good and bad."""

import random
import re

import pytest

import passlens
from optimizer.engine.rule import RuleText
from optimizer.passes.rules.sources import load_rules
from tests.harness import faults, is_release, ops, optimized, parse
from tests.optimizer.passes.rules.writing import (
    LOG_SOFTMAX,
    SHARE_EXP,
    STACK_SUMS,
    SUBTRACT_NEGATED,
    only,
    rule_text,
)

MODEL = "g (float[3] x, float[3] z) => (float[3] y) { n = Neg(z) y = Add(x, n) }"
COMMENTED = '# "naïve { <\n' + SUBTRACT_NEGATED.replace("\n", "  # } ) = \n")

# The parser of onnx 1.18 does not say where the number stands.
HUGE_NUMBER = (1, "out of range") if is_release("onnx", "1.18") else (3, "invalid floating-point literal")


@pytest.mark.parametrize(
    "data",
    [
        SUBTRACT_NEGATED.encode("utf-8-sig"),
        COMMENTED.encode(),
        COMMENTED.encode("latin-1"),
        COMMENTED.replace("\n", "\r\n").encode("utf-8-sig"),
        COMMENTED.replace("\n", "\r").encode(),
        SUBTRACT_NEGATED.replace("  ", "\u00a0\t").encode(),
        SUBTRACT_NEGATED.replace("\n", " ").encode(),
    ],
)
def test_how_a_file_was_saved_changes_nothing(data, tmp_path):
    (tmp_path / "my.rules").write_bytes(data)
    assert ops(optimized(MODEL, rules=[tmp_path / "my.rules"])) == ["Sub"]


def test_a_rule_knows_its_source():
    _, rule = load_rules([RuleText("my.rules", f"{SUBTRACT_NEGATED}\n# next\n{LOG_SOFTMAX}")])
    assert (rule.name, rule.file, rule.line) == ("log_softmax", "my.rules", 12)
    assert rule.source() == LOG_SOFTMAX.strip()
    assert rule.description == "Replace Softmax and Log with LogSoftmax."


def test_a_doc_string_describes_the_rule():
    text = SUBTRACT_NEGATED.replace('"match",', '"match", doc_string: "a + -b is a - b. # Always.",')
    assert load_rules([RuleText("my.rules", text)])[0].description == "a + -b is a - b. # Always."


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("Neg(b)", "Neg(b", 3, "this '(' lacks its ')'"),
        ("Neg(b)", "Neg b", 3, "syntax error: expected character ("),
        ("Sub(a, b)", "Sub(a b)", 8, "syntax error"),
        ("Sub(a, b)\n}", "Sub(a, b)", 7, "this '{' lacks its '}'"),
        ("Sub(a, b)\n}", "Sub(a, b)\n}\nstray", 10, "starts no whole function"),
        ("Neg(b)", "Negg(b)", 3, "opset 18 has no operator Negg; did you mean Neg?"),
        ("Neg(b)", "Gelu(b)", 3, "it needs opset 20"),
        ("Neg(b)", "Neg(b, a)", 3, "Neg has 1 input, not 2"),
        ("Neg(b)", "Neg(c)", 3, "'c' is neither an input nor made by an earlier node"),
        ("Neg(b)", "Elu<alfa = 1.0>(b)", 3, "no attribute alfa in opset 18; did you mean alpha?"),
        ("Neg(b)", "ReduceSum<axes = [0]>(b)", 3, "there it is an input"),
        ("Neg(b)", 'Elu<alpha = "1">(b)', 3, "alpha must be float, not string"),
        ("Neg(b)", "Cast(b)", 3, "Cast needs the attribute to"),
        ("Neg(b)", "acme.Neg(b)", 3, 'opset_import: ["acme" : …]'),
        ("Neg(b)", "If(b)", 3, "If has a body"),
        ("Neg(b)", "Neg(a)", 2, "no node reads the input 'b'"),
        ("Neg(b)", "Neg(b\0)", 3, "save the file as UTF-8 text"),
        ('"match"', "“match”", 1, "cannot hold the character '“'"),
        ("Neg(b)", "Elu<alpha = 1e999>(b)", *HUGE_NUMBER),
        ("Neg(b)", "Neg<a: type_proto = " + "seq(" * 50_000, 3, "nest deeper than 16"),
        ("Neg(b)", "Constant<value = float[9999999999,99999] {1}>()", 3, "elements do not fit"),
        ("Neg(b)", 'Constant<value = float[1] w = ["location": "w.bin"]>()', 3, "a tensor names a file"),
        ("n = Neg(b)", "n = Neg(b)\n  n = Abs(b)", 4, "'n' is defined twice"),
        ("n = Neg(b)", "n = Neg(b)\n  m = Abs(b)", 4, "no output depends on this Abs"),
        ("y = Sub(a, b)", "w = Sub(a, b)", 7, "nothing makes the output 'y'"),
        ("y = Sub(a, b)", "y = Elu<alpha = @k>(a)", 8, "the match does not bind @k"),
        ("(a, b) => (y) {\n  y", "(a, b, c) => (y) {\n  y", 7, "has 2 inputs in its match but 3 here"),
        ("(a, b) => (y) {\n  y", "(b, a) => (y) {\n  y", 7, "in another order"),
        ("negated (a, b) => (y) {\n  y", "negate (a, b) => (y) {\n  y", 2, 'has no "replace"'),
        ('"replace"', '"match"', 7, 'already has a "match" on line 2'),
        ('"replace"', '"replacement"', 6, 'must say domain: "match" or "replace"'),
        ('"replace"', '"replace', 6, 'no closing "'),
        (": 18", ": 99999999999", 1, "the opset must be from 7 to"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_names_the_file_the_line_and_the_cause(old, new, line, cause):
    text = SUBTRACT_NEGATED.replace(old, new).replace("\n", "\r\n")
    with pytest.raises(passlens.InputError, match=f"^my.rules:{line}: .*{re.escape(cause)}"):
        load_rules([RuleText("my.rules", text)])


def test_an_attribute_keeps_its_type():
    text = rule_text("<k> (x) => (y)", "y = Softmax<axis = @k>(x)", "y = Elu<alpha = @k>(x)")
    with pytest.raises(passlens.InputError, match="my.rules:7: .*@k is bound as int, but alpha is float"):
        load_rules([RuleText("my.rules", text)])


def test_a_file_that_cannot_be_read(tmp_path):
    for path in (tmp_path / "missing.rules", tmp_path):
        with pytest.raises(passlens.InputError, match="cannot read the rule file"):
            passlens.optimize(parse(MODEL), rules=[path])


def test_an_empty_file_is_a_mistake_but_rules_may_be_commented_out():
    with pytest.raises(passlens.InputError, match="my.rules:1: the file is empty"):
        load_rules([RuleText("my.rules", "\n")])
    assert load_rules([RuleText("my.rules", "# later")]) == []


def test_a_name_belongs_to_one_rule():
    first = RuleText("a.rules", SUBTRACT_NEGATED)
    assert len(load_rules([first, first])) == 1
    with pytest.raises(passlens.InputError, match="b.rules:1: .* taken by the rule at a.rules:1"):
        load_rules([first, RuleText("b.rules", SUBTRACT_NEGATED)])


HALVE = rule_text(
    "<c> (float[N] x) => (y)",
    "two = Constant<value = float[1] {2.0}>() k = Constant<value: tensor = @c>() "
    "d = Div(x, two) y = Add(d, k)",
    "h = Constant<value_floats = [0.5]>() k = Constant<value: tensor = @c>() m = Mul(x, h) y = Add(m, k)",
)
PIECES = [
    "@",
    '"',
    "#",
    "\0",
    "\n",
    "=",
    ",",
    "-1",
    "9" * 30,
    "1e99",
    "{",
    "}",
    "<",
    ">",
    "(",
    ")",
    "[]",
    '""',
]
PIECES += [
    "x",
    "y",
    "Split",
    "Constant",
    "string",
    "bool",
    "float16",
    "int4",
    "graph",
    "ints",
    "\udc80",
    "é",
    "7",
]


def mutated(rng, text):
    tokens = re.findall(r"\w+|\s+|.", text)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(tokens))
        words = [token for token in tokens if token.isalnum() == tokens[at].isalnum()]
        tokens[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.choice(
            [[], [rng.choice(PIECES)], [rng.choice(words)]]
        )
    return "".join(tokens)


def test_a_mutated_file_gives_a_result_or_one_line():
    rng = random.Random(0)
    model = parse("""g (float[4] x, float[4] z) => (float[4] y, float[4] u, float[4] e, float[4] q)
        <float[1] two = {2}> { n = Neg(z) a = Add(x, n) p = Softmax(a) l = Log(p) d = Div(l, two)
        y = Add(d, two) u = Exp(x) m = Neg(x) e = Exp(m) q = Sub(x, z) }""")
    results = 0
    for _ in range(1000):
        text = mutated(rng, rng.choice([SUBTRACT_NEGATED, LOG_SOFTMAX, SHARE_EXP, STACK_SUMS, HALVE]))
        try:
            result = passlens.optimize(model, **only(text))
        except passlens.InputError as error:
            assert re.search(r"my\.rules:\d+", str(error)) and str(error).isprintable(), text
        else:
            results += 1
            assert not faults(result), text
    assert results > 50
