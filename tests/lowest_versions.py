"""Prints each dependency of the package and its extras at the lowest version that `pyproject.toml` allows."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirements in [project["dependencies"], *project["optional-dependencies"].values()]:
    for requirement in requirements:
        if floor := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{floor[1]}=={floor[2]}")
        elif not requirement.startswith(project["name"]):
            raise SystemExit(f"{requirement} names no lowest version")
