"""One layer applied several times in a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Tensor
from slimnet._variables.scope import variable_scope


def _chain(
    inputs: Any, layer: Any, calls: Sequence[Any], kwargs: dict[str, Any], default_name: str
) -> Tensor:
    scope = kwargs.pop("scope", None)
    with variable_scope(scope, default_name, [inputs]) as opened:
        if scope is None:
            prefix = getattr(getattr(layer, "func", layer), "__name__", default_name.lower())
        else:
            prefix = scope if isinstance(scope, str) else opened.name.rpartition("/")[2]
        y = convert_to_tensor(inputs)
        for number, args in enumerate(calls, 1):
            y = layer(y, *args, **kwargs, scope=f"{prefix}_{number}")
        return y


def repeat(
    inputs: Any, repetitions: int, layer: Callable[..., Tensor], *args: Any, **kwargs: Any
) -> Tensor:
    """Apply a layer several times in a row, each with variables of its own.

    Examples
    --------
    >>> sn.slim.repeat(sn.ones([1, 8, 8, 3]), 2, sn.slim.conv2d, 16, 3, scope="conv1").name
    'conv1/conv1_2/Relu:0'
    """
    return _chain(inputs, layer, [args] * repetitions, kwargs, "Repeat")


def stack(
    inputs: Any, layer: Callable[..., Tensor], stack_args: Sequence[Any], **kwargs: Any
) -> Tensor:
    """Apply a layer once for each item of `stack_args`, which is an argument or a tuple of them.

    Examples
    --------
    >>> sn.slim.stack(sn.ones([1, 3]), sn.slim.fully_connected, [32, 8], scope="fc")
    <Tensor 'fc/fc_2/Relu:0' shape=(1, 8) dtype=float32>
    """
    if not isinstance(stack_args, list | tuple):
        raise ValueError("stack_args need to be a list or tuple")
    calls = [args if isinstance(args, list | tuple) else [args] for args in stack_args]
    return _chain(inputs, layer, calls, kwargs, "Stack")
