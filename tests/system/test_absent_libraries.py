"""An absent optional library skips its tests, but never in CI, and hides no other fault."""

import os
import re
import subprocess
import sys

import pytest

FILES = {
    "conftest.py": """
import absent_libraries
absent_libraries.OPTIONAL |= {"absent", "json"}
""",
    "test_module.py": "import absent.part",
    "test_functions.py": """
import pytest
from recmill import settings

@pytest.fixture
def library(): import absent
def test_fixture(library): pass
def test_body(): import absent
def test_recmill(): settings.require("absent", "this")
@pytest.mark.needs("json", "absent")
def test_marked(): pass

@pytest.mark.needs("json")
def test_present(): pass
def test_unlisted(): import unlisted
def test_part(): import json.absent
""",
}


@pytest.mark.parametrize(
    ("ci", "outcome"),
    [("", "2 failed, 1 passed, 5 skipped"), ("true", "4 failed, 1 passed, 3 errors")],
)
def test_skips_are_only_for_listed_libraries_outside_ci(tmp_path, ci, outcome):
    for name, source in FILES.items():
        (tmp_path / name).write_text(source)
    path = os.pathsep.join(filter(None, sys.path))
    options = ["-qrs", "-p", "absent_libraries", "--continue-on-collection-errors"]
    printed = subprocess.run(
        [sys.executable, "-m", "pytest", *options],
        cwd=tmp_path,
        env=os.environ | {"CI": ci, "PYTHONPATH": path, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    ).stdout
    assert printed.splitlines()[-1].startswith(outcome), printed
    assert bool(re.search("SKIPPED .*: absent is not installed", printed)) == (not ci)
