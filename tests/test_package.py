"""The layers of the package, and what importing it costs."""

import ast
import importlib
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import slimnet as sn

PACKAGE = Path(sn.__file__).parent
LAYERS = [
    ["_base"],
    ["_cpu", "_cuda", "_formats"],
    ["_graph"],
    ["_ops"],
    ["_network", "_rewrites", "_variables"],
    ["_runtime", "_layers"],
    ["_quantization"],
    ["_training", "_pruning", "_deploy", "_data"],
    ["_model"],
    ["_cli"],
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
SOURCES = sorted(p for p in PACKAGE.rglob("*") if p.suffix in (".py", ".pyi", ".pyx", ".pxd"))
PUBLIC = [
    path
    for path in SOURCES
    if not any(part.startswith("_") for part in path.relative_to(PACKAGE).parts[:-1])
    and (path.name == "__init__.py" or not path.name.startswith("_"))
]


def imported_by(path):
    """Return the dotted names that a Python or Cython file imports, at any depth."""
    text = path.read_text()
    if path.suffix in (".pyx", ".pxd"):
        lines = (line.split() for line in text.splitlines())
        return [w[1] for w in lines if {"import", "cimport"} & set(w[:3]) and w[0] in
                ("from", "import", "cimport")]  # fmt: skip
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def test_a_package_imports_only_from_lower_layers():
    upward = []
    for path in SOURCES:
        own, *rest = path.relative_to(PACKAGE).parts
        if not own.startswith("_") or not rest:
            continue
        for name in imported_by(path):
            top, _, inner = name.partition(".")
            other = inner.partition(".")[0]
            if top == "slimnet" and other != own and LEVEL.get(other, len(LAYERS)) >= LEVEL[own]:
                upward.append(f"{path.relative_to(PACKAGE)} imports {name}")
    assert upward == []


def test_the_package_imports_only_what_it_declares():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    extras = project.get("optional-dependencies", {}).values()
    declared = " ".join(sum(extras, project["dependencies"])).replace("-", "_").lower()
    distribution = {
        "google": "protobuf",
        "sklearn": "scikit_learn",
        "cupyx": "cupy",
        "PIL": "pillow",
    }
    given = {*sys.stdlib_module_names, "slimnet", "cython", "cpython", "libc"}
    used = {name.split(".")[0].strip(",") for path in SOURCES for name in imported_by(path)}
    assert [name for name in used - given if distribution.get(name, name) not in declared] == []


@pytest.mark.parametrize("path", PUBLIC, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_every_exported_name_exists_and_every_function_is_documented(path):
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
    functions = filter(inspect.isfunction, (getattr(module, name) for name in module.__all__))
    assert [function.__name__ for function in functions if not function.__doc__] == []


def test_importing_slimnet_loads_no_library_but_numpy():
    script = (
        "import sys, numpy; before = set(sys.modules); import slimnet;"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=PACKAGE.parent)
    loaded = {name for name in output.split() if "cython" not in name and name != "_memoryviews"}
    assert loaded - sys.stdlib_module_names <= {"slimnet", "numpy"}
