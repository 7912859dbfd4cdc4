"""The shape of the codebase: which way imports run, and what `import recmill` costs."""

import ast
import re
from pathlib import Path

import recmill as rm

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "src" / "recmill"
LAYERS = [
    ["_native", "errors"],
    ["settings"],
    ["threads"],
    ["files"],
    ["codec"],
    ["data"],
    ["image"],
    ["jobs", "interop"],
    ["cli"],
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def test_imports_point_one_way():
    checked = 0
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())) if own in HEIGHTS else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("recmill"):
                for name in node.names:
                    other = f"{node.module}.{name.name}".split(".")[1]
                    assert HEIGHTS[other] <= HEIGHTS[own], f"{path} imports {other}"
                    checked += 1
    assert checked > 500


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
    }
    assert heavy.isdisjoint(name.partition(".")[0] for name in loaded if name != "google")


def test_the_version_is_the_packages():
    assert f'version = "{rm.__version__}"' in (ROOT / "pyproject.toml").read_text()
