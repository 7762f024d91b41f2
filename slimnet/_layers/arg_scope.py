"""Default arguments for layers, set for a `with` block."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])
Defaults = dict[Any, dict[str, Any]]

_CURRENT: ContextVar[Defaults | None] = ContextVar("arg_scope", default=None)


def current_arg_scope() -> Defaults:
    """Return the defaults that are in force, which `arg_scope` can enter again.

    Examples
    --------
    >>> with sn.slim.arg_scope([sn.slim.conv2d], stride=2):
    ...     list(sn.slim.current_arg_scope().values())
    [{'stride': 2}]
    """
    return _CURRENT.get() or {}


def arg_scope_func_key(op: Callable[..., Any]) -> Any:
    """Return the key under which a scope holds a function's defaults.

    Examples
    --------
    >>> with sn.slim.arg_scope([sn.slim.conv2d], stride=2) as scope:
    ...     scope[sn.slim.arg_scope_func_key(sn.slim.conv2d)]
    {'stride': 2}
    """
    return getattr(op, "_key_op", str(op))


@contextmanager
def arg_scope(
    list_ops_or_scope: Sequence[Callable[..., Any]] | Defaults, **kwargs: Any
) -> Iterator[Defaults]:
    """Give functions default arguments within a `with` block.

    Parameters
    ----------
    list_ops_or_scope : list of functions, or dict
        Layers, or other functions decorated with `add_arg_scope`. A dict that an earlier scope
        yielded takes the place of all present defaults.
    **kwargs
        The defaults. Those of an inner scope win, and so does an argument given by keyword.

    Yields
    ------
    dict

    Examples
    --------
    >>> with sn.slim.arg_scope([sn.slim.conv2d], padding="VALID"):
    ...     sn.slim.conv2d(sn.ones([1, 8, 8, 3]), 4, 3).shape
    TensorShape([1, 6, 6, 4])
    """
    if isinstance(list_ops_or_scope, dict):
        if kwargs:
            raise ValueError("when a scope is entered again as a dict, kwargs must be empty")
        defaults = dict(list_ops_or_scope)
    elif isinstance(list_ops_or_scope, list | tuple):
        defaults = dict(current_arg_scope())
        for function in list_ops_or_scope:
            if not has_arg_scope(function):
                raise ValueError(f"{function!r} is not decorated with @add_arg_scope")
            key = arg_scope_func_key(function)
            defaults[key] = defaults.get(key, {}) | kwargs
    else:
        raise TypeError("list_ops_or_scope must be a list or tuple of functions, or a scope's dict")
    token = _CURRENT.set(defaults)
    try:
        yield defaults
    finally:
        _CURRENT.reset(token)


def add_arg_scope(func: Function) -> Function:
    """Decorate a function so that `arg_scope` can give it defaults.

    Examples
    --------
    >>> @sn.slim.add_arg_scope
    ... def block(width=8):
    ...     return width
    >>> with sn.slim.arg_scope([block], width=32):
    ...     block()
    32
    """
    key = arg_scope_func_key(func)

    @functools.wraps(func)
    def with_defaults(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **(current_arg_scope().get(key, {}) | kwargs))

    vars(with_defaults)["_key_op"] = key
    return cast(Function, with_defaults)


def has_arg_scope(func: Callable[..., Any]) -> bool:
    """Tell whether a function is decorated with `add_arg_scope`.

    Examples
    --------
    >>> sn.slim.has_arg_scope(sn.slim.conv2d), sn.slim.has_arg_scope(print)
    (True, False)
    """
    return hasattr(func, "_key_op")


def arg_scoped_arguments(func: Callable[..., Any]) -> tuple[str, ...]:
    """Return the names of a decorated function's arguments that have defaults.

    Examples
    --------
    >>> sn.slim.arg_scoped_arguments(sn.slim.flatten)
    ('outputs_collections', 'scope')
    """
    if not has_arg_scope(func):
        raise ValueError(f"{func!r} is not decorated with @add_arg_scope")
    parameters = inspect.signature(func).parameters.values()
    return tuple(item.name for item in parameters if item.default is not item.empty)
