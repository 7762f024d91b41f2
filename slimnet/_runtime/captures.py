"""What a traced function reads from outside, so that a change there has it traced anew."""

from __future__ import annotations

import dis
import functools
import inspect
import operator
import os
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._graph.operand import Operand

Check = Callable[[], bool]
"""Tells whether something is still as it was."""

_MISSING = object()
_SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
# A call compares all of an array that is this small, or not much larger than its plan's constants.
# Of a data set from which the function takes only a little, it compares so many elements.
_SMALL_BYTES, _N_SPOTS = 1 << 20, 1024


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()
    package = os.path.dirname(os.path.dirname(__file__))
    return "<frozen", *(os.path.join(folder, "") for folder in (*folders, package))


def _is_library(module: ModuleType | None) -> bool:
    file: str = getattr(module, "__file__", None) or "<frozen"
    return file.startswith(_library_folders())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _same_value(read: Callable[[], Any], old: Any) -> Check:
    if not isinstance(old, _SCALARS):
        return lambda: read() is old
    return lambda: (new := read()) is old or (type(new) is type(old) and bool(new == old))


def _numbers_in(value: Any) -> list[Array]:
    """Return an array, or the columns of a data frame, but for those that hold objects."""
    columns = [x for _, x in value.items()] if hasattr(value, "columns") else [value]
    return [np.asarray(x) for x in columns if x.dtype.kind in "fiub"]


def _same_elements(value: Any, most_bytes: int) -> Check:
    """Compare arrays bit by bit, so that a NaN equals itself; a large one at scattered places."""
    arrays = _numbers_in(value)
    rng = np.random.default_rng(0)
    spots = [rng.integers(x.size, size=_N_SPOTS) if x.nbytes > most_bytes else None for x in arrays]

    def content(x: Array, places: Array | None) -> Any:
        chosen = x.flat[places] if places is not None and places.max() < x.size else x
        return x.shape, x.dtype, chosen.tobytes("A")

    old = list(map(content, arrays, spots))
    if type(value) is np.ndarray and arrays and spots[0] is None:
        return lambda: content(value, None) == old[0]
    return lambda: (
        len(new := _numbers_in(value)) == len(old) and list(map(content, new, spots)) == old
    )


def _same_items(read: Callable[[], Any], same: Callable[[Any, Any], Any] = operator.is_) -> Check:
    old = list(read())
    return lambda: len(new := read()) == len(old) and all(map(same, new, old))


def _state_of(generator: Any) -> str:
    is_legacy = not isinstance(generator, np.random.Generator)
    return repr(generator.get_state() if is_legacy else generator.bit_generator.state)


class Captures:
    """Follows globals, closures, containers, and the attributes that the code names.

    It reads the code of the user's functions, and not that of installed libraries.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self._checks: list[Check] = []
        self._generators: list[tuple[Any, str]] = []
        self._arrays: list[Any] = []
        self._names: set[str] = set()
        self._seen: dict[int, Any] = {}
        # Each object that has attributes, with the names that it has been asked for.
        self._owners: list[tuple[Any, set[str]]] = []
        self._waiting = list(roots)
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            for owner, asked in self._owners:
                for name in self._names - asked:
                    self._visit_attribute(owner, name)
                asked |= self._names
        if "random" in self._names:
            self._generators.append((np.random, _state_of(np.random)))

    def after_tracing(self, constant_bytes: int) -> list[Check]:
        """Return what must hold for the trace that was just made to serve another call."""
        if any(_state_of(generator) != state for generator, state in self._generators):
            # NumPy's draws are constants of a trace, and the next call must have new ones.
            return [lambda: False]
        # What the function changes by itself, such as a log of its calls, is none of its inputs.
        checks = [check for check in self._checks if check()]
        most_bytes = max(_SMALL_BYTES, 4 * constant_bytes)
        return checks + [_same_elements(value, most_bytes) for value in self._arrays]

    def _watch(self, read: Callable[[], Any]) -> None:
        self._waiting.append(value := read())
        if not isinstance(value, ModuleType):
            self._checks.append(_same_value(read, value))

    def _visit(self, value: Any) -> None:
        if isinstance(value, (*_SCALARS, Operand)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, MethodType):
            self._waiting += [value.__func__, value.__self__]
        elif isinstance(value, staticmethod | classmethod):
            self._waiting.append(value.__func__)
        elif isinstance(value, functools.partial):
            self._waiting += [value.func, value.args, value.keywords]
        elif isinstance(value, np.random.Generator | np.random.RandomState):
            self._generators.append((value, _state_of(value)))
        elif isinstance(value, ModuleType):
            if not _is_library(value):
                self._owners.append((value, set()))
        elif isinstance(value, dict):
            self._checks += [_same_items(value.keys, operator.eq), _same_items(value.values)]
            self._waiting += value.values()
        elif isinstance(value, list | tuple | set | deque):
            self._checks += [_same_items(lambda: value)] * (not isinstance(value, tuple))
            self._waiting += value
        elif isinstance(value, np.ndarray) or hasattr(type(value), "iloc"):
            self._arrays.append(value)
        else:
            self._owners.append((value, set()))
            # Its methods are not read, but a sparse matrix or a fitted scaler is its arrays.
            if _is_library(sys.modules.get(type(value).__module__)) and not isinstance(value, type):
                held = getattr(value, "__dict__", {})
                for name in [name for name, x in held.items() if isinstance(x, np.ndarray)]:
                    self._watch(functools.partial(held.get, name))

    def _visit_function(self, function: FunctionType) -> None:
        # A decorator, `function` among them, may be a library's and wrap the user's.
        self._waiting.append(getattr(function, "__wrapped__", None))
        if function.__code__.co_filename.startswith(_library_folders()):
            return
        codes = list(_codes(function.__code__))
        self._names.update(["__call__"], *(code.co_names for code in codes))
        steps = (step for code in codes for step in dis.get_instructions(code))
        for name in {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}:
            self._watch(functools.partial(function.__globals__.get, name, _MISSING))
        for cell in function.__closure__ or ():
            self._watch(functools.partial(_content, cell))
        self._waiting += [function.__defaults__, function.__kwdefaults__]

    def _visit_attribute(self, owner: Any, name: str) -> None:
        # A static look-up runs none of the owner's code.
        member = inspect.getattr_static(owner, name, _MISSING)
        if isinstance(member, property):
            self._waiting.append(member.fget)
        elif isinstance(member, MemberDescriptorType) or not hasattr(member, "__get__"):
            if member is not _MISSING:
                self._watch(functools.partial(getattr, owner, name, _MISSING))
        elif name in getattr(owner, "__dict__", ()):
            self._watch(functools.partial(vars(owner).get, name))
        else:
            self._waiting.append(member)
