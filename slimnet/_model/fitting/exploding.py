"""Keeps a recurrent network's gradients from exploding, with no threshold that a scale could upset.

Through many steps, a gradient is now and then a hundred times its usual size. Adam would follow
that one batch, and then stall until it has forgotten it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimnet._graph.operation import Tensor
from slimnet._model.fitting.units import Unit
from slimnet._network.layers import is_derivative, layers_of, source_of
from slimnet._network.network import Network
from slimnet._ops.arithmetic import maximum
from slimnet._ops.indexed_slices import with_summed_rows
from slimnet._ops.logic import cast, where
from slimnet._ops.sources import zeros
from slimnet._training.clipping import global_norm
from slimnet._variables.variable import Variable

# Fewer uses of one matrix are a twin network's, or tied weights.
_LEAST_STEPS = 5


def is_recurrent(network: Network) -> bool:
    """Tell whether some weights are applied step after step, in one op or spelled out."""
    layers = [layer for layer in layers_of(network) if not is_derivative(layer.op)]
    n_uses = Counter(filter(None, (source_of(layer.weights) for layer in layers)))
    is_unrolled = max(n_uses.values(), default=0) >= _LEAST_STEPS
    return is_unrolled or any(layer.kind == "recurrent" for layer in layers)


def at_unit_norm(
    pairs: Sequence[tuple[Any, Variable]], units: Mapping[str, Unit], is_first: Tensor
) -> list[tuple[Any, Variable]]:
    """Build gradients of a global norm of 1 in the variables' units, or of 0 if any overflows.

    One that is not finite at the very first step is a fault, which the run must report.
    """
    norm = global_norm([
        grad * units[var.op.name].size if var.op.name in units else with_summed_rows(grad)
        for grad, var in pairs
    ])  # fmt: skip
    factor = 1 / maximum(norm, np.finfo(norm.dtype.numpy).tiny)
    is_taken = (norm < np.inf) | is_first
    return [
        (where(is_taken, grad * cast(factor, grad.dtype), zeros((), grad.dtype)), var)
        for grad, var in pairs
    ]
