"""Sums what the ops of a network cost."""

from __future__ import annotations

from collections.abc import Iterable

from slimnet._base import dtypes
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.scopes import graph_of, name_scope
from slimnet._ops import arithmetic, logic, reductions, sources
from slimnet._pruning.morph.manager import OpRegularizerManager, as_operations
from slimnet._pruning.morph.resources import COUNTED, ResourceFunction, get_input_activation
from slimnet._pruning.morph.slices import width


def _is_counted(op: Operation) -> bool:
    if op.type not in COUNTED or not op.outputs[0].dtype.is_floating:
        return False
    # Vectors that are joined are the parts of a variable, which a plan joins only once.
    return op.type != "ConcatV2" or len(op.outputs[0].sizes or ()) != 1


class CostCalculator:
    """Builds a network's cost, and the regularization term that lowers it.

    Parameters
    ----------
    op_regularizer_manager : OpRegularizerManager
    resource_function : function
        Gives the cost or the term of one op, from the first six arguments of `flop_function`. It
        is called for convolutions, dense layers, batch norms, sums, products, concatenations
        and ReLUs.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 2]), [[1.0, 0.0, 1.0], [1.0, 0.0, 1.0]])
    >>> handlers = {"MatMul": sn.morph.MatMulSourceOpHandler(0.1)}
    >>> manager = sn.morph.OpRegularizerManager([y.op], handlers)
    >>> print(sn.Session().run(sn.morph.CostCalculator(manager, sn.morph.flop_function).get_cost()))
    8.0
    """

    def __init__(
        self, op_regularizer_manager: OpRegularizerManager, resource_function: ResourceFunction
    ) -> None:
        self._manager, self._resource_function = op_regularizer_manager, resource_function

    def get_cost(self, ops: Iterable[Operation] | None = None) -> Tensor:
        """Return the cost of the channels that are alive in `ops`; if none are given, in all."""
        return self._total(False, ops)

    def get_regularization_term(self, ops: Iterable[Operation] | None = None) -> Tensor:
        """Return the term to add to the loss, for `ops`; if none are given, for all."""
        return self._total(True, ops)

    def _total(self, is_regularization: bool, given: Iterable[Operation] | None) -> Tensor:
        ops = as_operations(() if given is None else given, "ops") or list(self._manager.ops)
        graph = graph_of([y for op in ops[:1] for y in op.outputs])
        counted = list(filter(_is_counted, ops))
        is_double = any(op.outputs[0].dtype is dtypes.float64 for op in counted)
        dtype = dtypes.float64 if is_double else dtypes.float32
        # Tensors that share a regularizer share its sums. It is kept so that its id stays its own.
        sums: dict[tuple[int, int], tuple[Tensor, Tensor, object]] = {}

        def amounts(tensor: Tensor) -> tuple[Tensor, Tensor]:
            """Return the count of the channels that are alive, and the sum of their penalties."""
            regularizer = self._manager._regularizer_of(tensor)
            key = id(regularizer), width(tensor)
            if key not in sums:
                if regularizer is None:
                    pair = [sources.constant(number, dtype) for number in (width(tensor), 0)]
                else:
                    vectors = regularizer.alive_vector, regularizer.regularization_vector
                    pair = [reductions.reduce_sum(logic.cast(vector, dtype)) for vector in vectors]
                sums[key] = pair[0], pair[1], regularizer
            return sums[key][:2]

        with graph.as_default(), name_scope("regularization_term" if is_regularization else "cost"):
            terms, constant = [], 0.0
            for op in counted:
                y = op.outputs[0]
                # The inputs of a concatenation have, together, the channels of its output.
                x = y if op.type == "ConcatV2" else get_input_activation(op)
                (n_inputs, reg_inputs), (n_outputs, reg_outputs) = amounts(x), amounts(y)
                term = self._resource_function(
                    op, is_regularization, n_inputs, n_outputs, reg_inputs, reg_outputs
                )
                if isinstance(term, int | float):
                    constant += term
                else:
                    terms.append(logic.cast(convert_to_tensor(term), dtype))
            return arithmetic.add_n([*terms, sources.constant(constant, dtype)])
