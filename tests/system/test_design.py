"""The shape of the codebase: which way imports run, and what `import recmill` costs."""

import ast
import graphlib
import re
from collections import Counter
from pathlib import Path

import recmill as rm

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src" / "recmill"
BASE = [
    "_native",
    "aliases",
    "chunks",
    "errors",
    "keys",
    "magic",
    "misnomers",
    "moved",
    "progress",
    "properties",
    "remedies",
    "settings",
    "signals",
    "threads",
]
LAYERS = [
    BASE,
    ["storage"],
    ["tfrecord"],
    ["codec"],
    ["sources"],
    ["loader"],
    ["blending", "dataset", "mixing", "records", "tfds"],
    ["image"],
    ["engines"],
    ["jobs"],
    ["formats"],
    ["summaries"],
    ["interop"],
    ["__init__"],
    ["cli", "__main__"],
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
PATHS = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
TREES = {name: ast.parse(path.read_text()) for name, path in PATHS.items()}


def imports_in(node):
    """The modules that it imports when it runs, even from inside a function."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            whole = ".".join(filter(None, [getattr(node, "module", None), alias.name]))
            if whole.partition(".")[0] == "recmill":
                name = whole.removeprefix("recmill").lstrip(".")
                is_module = name in TREES or name == "_native"
                yield name if is_module else name.rpartition(".")[0] or "__init__"
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child)


GRAPH = {name: set(imports_in(tree)) for name, tree in TREES.items()}


def test_imports_point_one_way():
    assert "storage.remote.storage" in GRAPH["storage.locate"]  # a lazy import
    for name, others in GRAPH.items():
        for other in others:
            own, theirs = (HEIGHTS[each.partition(".")[0]] for each in (name, other))
            assert theirs <= own, f"{name} imports {other}"


def test_no_modules_import_each_other():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) >= set(GRAPH)


def test_the_codec_does_no_io():
    used = {other for name in GRAPH if name.startswith("codec") for other in GRAPH[name]}
    assert {name for name in used if name.startswith(("storage", "tfrecord"))} == {
        "tfrecord.records"
    }


def test_no_folder_holds_over_a_fifth_of_the_python():
    lines = Counter()
    for name, path in PATHS.items():
        lines[name.partition(".")[0]] += path.read_text().count("\n")
    assert max(lines.values()) <= lines.total() / 5, lines


def test_the_tests_mirror_the_source():
    def folders(path):
        return {each.parent.name for each in path.glob("*/*.py")}

    assert folders(ROOT / "tests") == folders(PACKAGE) | {"system", "compat"}
    assert folders(PACKAGE).isdisjoint(rm.__all__)


def test_no_two_classes_share_a_name():
    classes = (
        node for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef)
    )
    assert [
        n for n, count in Counter(c.name.lstrip("_") for c in classes).items() if count > 1
    ] == []


def test_only_the_loaders_own_folder_uses_its_privates():
    privates = {
        name for name in dir(rm.from_arrays({"x": [1]}).batch(1)) if re.match("_[a-z]", name)
    }
    assert "_deliver" in privates
    for name, tree in TREES.items():
        for node in () if name.startswith("loader") else ast.walk(tree):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
                assert node.attr not in privates, f"{name} uses {ast.unparse(node)}; use a Feed"


def test_kernels_know_nothing_of_python():
    kernels = [
        p
        for p in (ROOT / "native").rglob("*.[ch]*")
        if "bindings" not in p.parts and p.suffix in (".h", ".cpp")
    ]
    assert kernels
    assert [
        path for path in kernels if re.search(r"#include .(nanobind|Python)", path.read_text())
    ] == []


def test_importing_loads_no_framework_and_no_extra(python):
    loaded = python(
        "import sys, recmill, recmill.image, recmill.interop; print(*sys.modules)"
    ).split()
    heavy = {
        "tensorflow",
        "google",
        "keras",
        "torch",
        "jax",
        "ray",
        "pyarrow",
        "PIL",
        "fsspec",
        "rich",
        "typer",
        "cramjam",
    }
    assert heavy.isdisjoint(name.partition(".")[0] for name in loaded if name != "google")


def test_the_version_is_the_packages():
    assert f'version = "{rm.__version__}"' in (ROOT / "pyproject.toml").read_text()
