"""Imports run one way, as docs/architecture.md draws them. Imports inside functions count too."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ["optimizer", "viewer", "passlens"]
FOUNDATION = ["algorithms", "errors", "limits", "phrases"]
LAYERS = [
    "ir", "shapes", "patterns", "targets", "engine", "export", "builders", "passes", "files", "runtimes",
    "analysis", "run", "debug",
]  # fmt: skip

# (importer, imported): why one pass needs another.
BETWEEN_PASSES = {
    ("fusions.normalization", "transposes.lookahead"): "a norm that is about to run permuted is not fused",
    ("layout.driving", "transposes.group_norms"): "a group norm is written out before it would be lowered",
    ("layout.wrapping", "transposes.weights"): "a weight takes any layout, for a compiler too",
    ("layout.axes", "transposes.behaviours"): "layouts spread as permutations do",
    ("layout.axes", "transposes.table"): "layouts spread as permutations do",
    ("legalize.last_resorts", "transposes.group_norms"): "a group norm is written out for any layout",
    ("legalize.ranks", "rank"): "axes are merged as that pass merges them",
    ("layout.free_ports", "transposes"): "a free port joins the placement of Transposes",
    (
        "litert.driving",
        "transposes.blockers",
    ): "why a Transpose stays is found before its neighbours are lowered",
    ("litert.driving", "layout.free_ports"): "what free ports would save is found before that too",
    ("litert.fusing", "transposes.weights"): "a bias is a weight, also behind a Dequantize",
    ("litert.images", "transposes.weights"): "filters are stored channels-last",
    ("litert.preparing", "opset.conversion"): "a local function is written out as for another opset",
    ("litert.products", "transposes.weights"): "weights are stored by rows",
    (
        "precision.operators",
        "layout.functions",
    ): "a channels-last operator takes the types of its standard one",
    ("precision.placement", "transposes.mincut"): "Casts are placed by a minimum cut, as Transposes are",
    ("opset.conversion", "layout.functions"): "our channels-last functions are written anew",
    ("opset.functions", "layout.functions"): "our channels-last functions are written anew",
}


def name_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for package in PACKAGES for path in (ROOT / package).rglob("*.py")}


def imported_by(path, for_types=True):
    tree = ast.parse(path.read_text(encoding="utf-8"))
    if not for_types:
        tree.body = [s for s in tree.body if not (type(s) is ast.If and "TYPE_CHECKING" in ast.dump(s.test))]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


IMPORTS = {(name, other) for name, path in MODULES.items() for other in imported_by(path) if other in MODULES}


def height(module):
    package, layer = [*module.split("."), ""][:2]
    return PACKAGES.index(package), LAYERS.index(layer) if package == "optimizer" and layer in LAYERS else -1


def is_within(module, parent):
    return f"{module}.".startswith(f"{parent}.")


def test_the_optimizer_holds_only_its_layers():
    tops = {name.split(".")[1] for name in MODULES if name.startswith("optimizer.")}
    assert tops == {*FOUNDATION, *LAYERS}


def test_no_import_points_upwards():
    assert sorted((a, b) for a, b in IMPORTS if height(b) > height(a)) == []


def test_no_import_goes_in_a_circle():
    TopologicalSorter({name: imported_by(path, for_types=False) for name, path in MODULES.items()}).prepare()


def test_no_two_passes_import_each_other():
    order = TopologicalSorter()
    for importer, imported in BETWEEN_PASSES:
        order.add(importer.split(".")[0], imported.split(".")[0])
    order.prepare()


def test_passes_import_each_other_only_where_listed():
    prefix = "optimizer.passes."
    inner = {
        (a[len(prefix) :], b[len(prefix) :])
        for a, b in IMPORTS
        if a[: len(prefix)] == b[: len(prefix)] == prefix
    }
    crossing = {(a, b) for a, b in inner if a.split(".")[0] != b.split(".")[0]}
    covers = {
        pair: {(a, b) for a, b in crossing if a == pair[0] and is_within(b, pair[1])}
        for pair in BETWEEN_PASSES
    }
    assert crossing - set().union(*covers.values()) == set()
    assert [pair for pair, covered in covers.items() if not covered] == []


def test_the_architecture_page_draws_these_layers():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    drawing = page.partition("## Layers")[2].split("```")[1]
    assert re.findall(r"(?m)^(\w+)/", drawing) == LAYERS


def test_no_circle_of_imports_holds_more_than_three_files_even_for_types():
    onward = {name: {b for a, b in IMPORTS if a == name} for name in MODULES}

    def reached_from(start):
        found, stack = {start}, [start]
        while stack:
            stack += (fresh := onward[stack.pop()] - found)
            found |= fresh
        return found

    reached = {name: reached_from(name) for name in MODULES}
    circles = {frozenset(other for other in reached[name] if name in reached[other]) for name in MODULES}
    assert [sorted(circle) for circle in circles if len(circle) > 3] == []
