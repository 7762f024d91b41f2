"""pyproject.toml's requirements are all used, and the files that repeat them agree with it."""

import re
import tomllib
from pathlib import Path

import slimnet as sn
from tests.test_package import SOURCES, imported_by

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
REQUIRED = PYPROJECT["project"]["dependencies"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
BUILD = PYPROJECT["build-system"]["requires"]


def read(name):
    return (ROOT / name).read_text("utf-8")


def bounds(*texts):
    """Return the versions that follow names, without their trailing zeros."""
    found = re.findall(r"([\w-]+)(?:\[\w+\])? ?[>=]=([\d.]+)", " ".join(texts).lower())
    return {name: re.sub(r"(\.0)+$", "", version) for name, version in found}


def test_every_required_library_is_imported():
    used = {name.split(".")[0] for path in SOURCES for name in imported_by(path)}
    modules = {name.replace("-", "_").replace("protobuf", "google") for name in bounds(*REQUIRED)}
    assert len(modules) == len(REQUIRED) and modules <= used


def test_the_lowest_versions_are_the_declared_ones():
    tried = [*BUILD, *REQUIRED, *EXTRAS["sklearn"], *EXTRAS["plot"], *EXTRAS["images"]]
    assert bounds(read("requirements/lowest.txt")) == bounds(*tried)
    assert bounds(read("requirements/build.txt")) == bounds(*BUILD)


def test_the_conda_recipe_asks_for_the_same():
    recipe = read("recipe/recipe.yaml").replace("python-flatbuffers", "flatbuffers")
    before, run = recipe.split("\n  run:\n")
    assert (bounds(before), bounds(run)) == (bounds(*BUILD), bounds(*REQUIRED))
    assert f"version: {sn.__version__}\n" in recipe
    assert f"slimnet = {PYPROJECT['project']['scripts']['slimnet']}\n" in recipe


def test_the_manual_states_the_same():
    rows = re.findall(r"\| ([\w-]+) \| ([\d.]+) \|", read("doc/install.md"))
    declared = bounds(*REQUIRED, *(line for extra in EXTRAS.values() for line in extra))
    assert bounds(*map(">=".join, rows)) == declared
