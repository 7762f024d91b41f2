"""A Sphinx extension that writes the API reference into api/, from each module's ``__all__``."""

import functools
import importlib
import inspect
import pkgutil
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import formats_page
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util import logging

import slimnet

SUBMODULES = [module.name for module in pkgutil.walk_packages(slimnet.__path__, "slimnet.")]
MODULES = ["slimnet", *(name for name in SUBMODULES if "._" not in name)]
# Every public name but those of modules, with the object that it stands for.
PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in map(importlib.import_module, MODULES)
    for name in sorted(module.__all__, key=str.lower)
    if not inspect.ismodule(value := getattr(module, name))
}
# The top module is too large for one page. Its names go by the package that defines them.
TOP_PAGES = {
    "Models": ["_model"],
    "Graphs and sessions": ["_graph", "_runtime"],
    "Variables": ["_variables"],
    "Ops": ["_ops"],
}
OTHER_TOP_PAGE = "Types, clipping and the rest"
# What methods of `Model` return. These classes are not exported.
RESULTS = [
    "_model.history.History",
    "_model.report.Report",
    "_pruning.costs.Cost",
    "_model.memory.Memory",
]


def page_of(path: str) -> str:
    module = path.rpartition(".")[0]
    if module != "slimnet":
        return module
    package = (getattr(PUBLIC[path], "__module__", None) or "").partition(".")[2].partition(".")[0]
    return next((title for title, own in TOP_PAGES.items() if package in own), OTHER_TOP_PAGE)


def public_path(kind: type) -> str | None:
    return next((path for path, value in PUBLIC.items() if value is kind), None)


def class_entry(path: str, kind: type) -> str:
    """List the members that a class defines, or has from a base that has no entry of its own."""
    members, parent = {}, None
    for base in kind.__mro__:
        if base is not kind and (parent := public_path(base)):
            break
        if base.__module__.startswith("slimnet"):
            members |= vars(base)
    kinds = property, functools.cached_property, classmethod, staticmethod
    names = [
        name
        for name, member in members.items()
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, kinds))
    ]
    options = f"   :members: {', '.join(names)}\n" if names else ""
    note = f"\n   It has the members of `{parent}`.\n" if parent else ""
    return f".. autoclass:: {path}\n{options}{note}"


def entry(path: str, value: Any) -> str:
    name = path.rpartition(".")[2]
    if hasattr(value, "DESCRIPTOR"):
        fields = ", ".join(f"``{field.name}``" for field in value.DESCRIPTOR.fields)
        return f".. class:: {name}\n\n   A protobuf message with the fields {fields}.\n"
    if inspect.isclass(value):
        if public_path(value) not in (path, None):
            return f".. class:: {name}\n\n   The same as `{public_path(value)}`.\n"
        # autodoc shows no docstring for a class that is exported under another name.
        value.__name__ = name
        return class_entry(path, value)
    if callable(value):
        return f".. autofunction:: {path}\n"
    return f".. data:: {name}\n\n   ``{value!r}``\n"


def page(title: str, paths: list[str]) -> Iterator[str]:
    module = importlib.import_module(paths[0].rpartition(".")[0])
    yield f"{title}\n{'=' * len(title)}\n"
    if title == module.__name__:
        yield f".. automodule:: {title}\n"
    else:
        yield ".. currentmodule:: slimnet\n\nThese are in the module ``slimnet``.\n"
    described = [path for path in paths if callable(PUBLIC[path]) and PUBLIC[path].__doc__]
    yield ".. autosummary::\n   :nosignatures:\n"
    yield "".join(f"   {path.rpartition('.')[2]}\n" for path in described)
    for path in paths:
        yield entry(path, PUBLIC[path])
    if title == "Models":
        yield "What a model returns\n--------------------\n"
        for path in RESULTS:
            yield class_entry(f"slimnet.{path}", pkgutil.resolve_name(f"slimnet.{path}"))


def write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir, "api")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pages: dict[str, list[str]] = {title: [] for title in (*TOP_PAGES, OTHER_TOP_PAGE)}
    for path in PUBLIC:
        pages.setdefault(page_of(path), []).append(path)
    index = "API reference\n=============\n\n.. toctree::\n   :maxdepth: 1\n\n"
    for title, paths in pages.items():
        stem = title.split()[0].rstrip(",").lower()
        (folder / f"{stem}.rst").write_text("\n".join(page(title, paths)), "utf-8")
        index += f"   {stem}\n"
    (folder / "index.rst").write_text(index, "utf-8")
    (folder / "formats.rst").write_text("\n".join(formats_page.lines()), "utf-8")


def check_coverage(app: Sphinx, env: BuildEnvironment) -> None:
    for path in PUBLIC.keys() - env.domains["py"].objects.keys():
        logging.getLogger(__name__).warning("%s is missing from the API reference", path)


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", write_pages)
    app.connect("env-check-consistency", check_coverage)
    return {"parallel_read_safe": True}
