"""Prints constraints that hold each dependency in pyproject.toml at its floor."""

import re
import sys
import tomllib
from pathlib import Path

if sys.version_info[:2] != (3, 11):
    sys.exit("The floors have wheels for Python 3.11: make test-floors PYTHON=python3.11")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
groups = {"": project["dependencies"], **project["optional-dependencies"]}
for group, requirements in groups.items():
    for requirement in () if group.startswith(("test", "lint")) else requirements:
        floor = re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)
        if not floor:
            sys.exit(f"pyproject.toml gives no floor for {requirement}")
        print(f"{floor[1]}=={floor[2]}")
