"""Programs written against a release keep working. surface.json may only grow."""

import json
from pathlib import Path

import surface

PINNED = json.loads(Path(__file__).with_name("surface.json").read_text())
DOCS = Path(__file__).parents[2] / "docs"


def test_every_pinned_call_still_works():
    current = surface.functions()
    assert current.keys() == PINNED["functions"].keys(), "pin what is new, and remove nothing"
    for name, pinned in PINNED["functions"].items():
        positional = [each for each in pinned if each[0] != "*"]
        assert current[name][: len(positional)] == positional, name
        assert set(current[name]) == set(pinned), name


def test_every_pinned_flag_still_works():
    assert {name: set(flags) for name, flags in surface.commands().items()} == {
        name: set(flags) for name, flags in PINNED["commands"].items()
    }


def test_the_references_name_everything():
    api, cli = (DOCS / "api.md").read_text(), (DOCS / "cli.md").read_text()
    for name, parameters in surface.functions().items():
        for word in [
            name.rpartition(".")[2],
            *(each.lstrip("*").partition("=")[0] for each in parameters),
        ]:
            assert word in api, f"{word} of {name}"
    for name, flags in surface.commands().items():
        assert all(word in cli for word in [name, *flags]), name
