"""Reverse-mode differentiation: one walk backwards that asks each op for its gradient."""

from __future__ import annotations

import enum
from typing import Any

from slimnet._base import shapes
from slimnet._base.collector import collector_paused
from slimnet._graph.backward_pass import BackwardPass
from slimnet._graph.op_def import REGISTRY, convert_to_tensor
from slimnet._graph.operand import OPERATORS, Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import get_default_graph, name_scope
from slimnet._graph.traversal import ancestors


class UnconnectedGradients(enum.StrEnum):
    """What `gradients` gives for a tensor that nothing depends on: None, or zeros.

    Examples
    --------
    >>> sn.UnconnectedGradients.ZERO == "zero"
    True
    """

    NONE, ZERO = "none", "zero"


class AggregationMethod:
    """The values of the hint `aggregation_method`, which is ignored.

    Examples
    --------
    >>> sn.AggregationMethod.DEFAULT
    0
    """

    DEFAULT, ADD_N, EXPERIMENTAL_TREE, EXPERIMENTAL_ACCUMULATE_N = 0, 0, 1, 2


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _differentiable(value: Any) -> Tensor:
    if not isinstance(value, Operand):
        raise TypeError(f"gradients are taken by tensors and variables, not by {value!r:.80}")
    if not value._has_history:
        raise RuntimeError(
            "eager mode takes gradients only by variables and what comes from them, not by "
            f"{value!r}; use a Variable, or value_and_grad"
        )
    # A variable may be read many times; all of the reads lead to the op that holds it.
    return value if isinstance(value, Tensor) else value.op.outputs[0]  # type: ignore[attr-defined]


def _seed(y: Tensor, grad_y: Any) -> Tensor:
    if grad_y is None:
        return REGISTRY["OnesLike"].apply(y, name="Fill")
    grad = convert_to_tensor(grad_y, y.dtype, "grad_ys")
    if not shapes.compatible(grad.sizes, y.sizes):
        raise ValueError(f"{y!r} cannot have the gradient {grad!r}: their shapes differ")
    if shapes.count(grad.sizes) is not None and shapes.count(y.sizes) is not None:
        return grad
    # AddN refuses to broadcast once the shapes are fed, and a plan drops the zeros.
    return REGISTRY["AddN"].apply(grad, REGISTRY["ZerosLike"].apply(y))


def gradients(
    ys: Any,
    xs: Any,
    grad_ys: Any = None,
    name: str = "gradients",
    colocate_gradients_with_ops: bool = False,
    gate_gradients: bool = False,
    aggregation_method: Any = None,
    stop_gradients: Any = None,
    unconnected_gradients: str = UnconnectedGradients.NONE,
) -> list[Any]:
    """Build the derivatives of the sum of `ys` by each of `xs`.

    The result is made of ordinary ops, so it can be differentiated again.

    Parameters
    ----------
    ys : Tensor or list of Tensor
    xs : Tensor, Variable, or a list of them
    grad_ys : Tensor or list of Tensor, optional
        A weight for each element of each of `ys`. The default is ones.
    name : str
        The name scope of the new ops.
    colocate_gradients_with_ops, gate_gradients, aggregation_method
        Hints that cannot change a result here. They are ignored.
    stop_gradients : Tensor or list of Tensor, optional
        Tensors to treat as constants.
    unconnected_gradients : {"none", "zero"} or UnconnectedGradients
        What to return for an `x` that `ys` do not depend on.

    Returns
    -------
    list of Tensor or None
        The gradient of a table that is read only by `gather` is `IndexedSlices`.

    Examples
    --------
    >>> x = sn.constant(3.0)
    >>> (slope,) = sn.gradients(x * x * x, x)
    >>> (curvature,) = sn.gradients(slope, x)
    >>> print(*sn.Session().run([slope, curvature]))
    27.0 18.0
    """
    if unconnected_gradients not in ("none", "zero"):
        raise ValueError(
            f"unconnected_gradients is 'none' or 'zero', not {unconnected_gradients!r}"
        )
    sources = [_differentiable(x) for x in _listed(xs)]
    stops = set() if stop_gradients is None else set(map(_differentiable, _listed(stop_gradients)))
    with collector_paused(), name_scope(name, "gradients", [*_listed(ys), *sources]):
        targets = [convert_to_tensor(y) for y in _listed(ys)]
        weights = [None] * len(targets) if grad_ys is None else _listed(grad_ys)
        if len(weights) != len(targets):
            raise ValueError(f"there are {len(weights)} grad_ys for {len(targets)} ys")
        totals = _backpropagate(targets, weights, sources, stops)
        if unconnected_gradients == "none":
            return totals
        return [
            REGISTRY["ZerosLike"].apply(x) if total is None else total
            for x, total in zip(sources, totals, strict=True)
        ]


def _backpropagate(
    targets: list[Tensor], weights: list[Any], sources: list[Tensor], stops: set[Tensor]
) -> list[Tensor | None]:
    active = {x for x in sources if x.dtype.is_floating}
    between = []
    for op in ancestors((y.op for y in targets), stop_at=stops, control=False):
        if any(tensor in active for tensor in op.inputs):
            between.append(op)
            active.update(y for y in op.outputs if y.dtype.is_floating and y not in stops)

    terms: dict[Tensor, list[tuple[Operation | None, Tensor]]] = {}
    totals: dict[Tensor, Tensor] = {}
    graph = get_default_graph()
    first_position = graph.version

    def total(tensor: Tensor) -> Tensor | None:
        if tensor in terms and tensor not in totals:
            parts = [term for _, term in terms[tensor]]
            totals[tensor] = OPERATORS["add_gradients"](parts) if parts[1:] else parts[0]
        return totals.get(tensor)

    for y, weight in zip(targets, weights, strict=True):
        if y in active:
            terms.setdefault(y, []).append((None, _seed(y, weight)))
    for op in reversed(between):
        grads = [None if y in stops else total(y) for y in op.outputs]
        if all(grad is None for grad in grads):
            continue
        with name_scope(f"{op.name}_grad"), op.graph.device(op.device):
            if not op.definition.passes_rows:
                grads = [None if grad is None else grad._without_rows() for grad in grads]
            for x, grad in zip(op.inputs, op.definition.gradient(op, *grads), strict=False):
                if grad is not None and x in active:
                    grad.sizes = shapes.merge(grad.sizes, x.sizes)
                    terms.setdefault(x, []).append((op, grad))
    results = [total(x) for x in sources]
    if not any(y._is_eager for y in terms):
        made = range(first_position, graph.version)
        graph.backward_passes.append(BackwardPass(terms, totals, stops, made))
    return results
