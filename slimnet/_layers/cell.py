"""What every recurrent cell has: a scope, variables that its calls share, and a first state."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from slimnet._base import dtypes, nest
from slimnet._base.dtypes import DType
from slimnet._base.shapes import TensorShape
from slimnet._graph.graph import Graph
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.scopes import graph_of, name_scope
from slimnet._ops import activations, sources
from slimnet._variables.partitioned import parts_of
from slimnet._variables.replication import VariableAggregation, VariableSynchronization
from slimnet._variables.scope import VariableScope, get_variable, variable_scope

_ACTIVATIONS = ("tanh", "sigmoid", "relu", "relu6", "elu", "selu", "softplus", "softsign", "swish")


def as_activation(activation: Any) -> Callable[..., Any]:
    """Return a cell's activation, given a function, its name, or None for tanh."""
    if activation is None or activation in _ACTIVATIONS:
        activation = getattr(activations, activation or "tanh")
    if not callable(activation):
        names = ", ".join(_ACTIVATIONS)
        raise ValueError(f"an activation is a function or one of {names}; not {activation!r}")
    function: Callable[..., Any] = activation
    return function


def as_width(name: str, value: Any) -> int:
    """Return a number of units."""
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return operator.index(value)


def input_width(cell: RNNCell, shape: Any) -> int:
    """Return the number of inputs of a cell that takes one matrix."""
    if not isinstance(shape, TensorShape) or shape.rank != 2 or shape[1] is None:
        raise ValueError(
            f"{cell.name} needs inputs of [batch, features] at each step, with the number of "
            f"features known, but got {shape}"
        )
    return int(shape[1])


def sizes_of(size: Any) -> list[Any]:
    """Return the shape of one example's part of a state, given a width or a `TensorShape`."""
    return size.as_list() if isinstance(size, TensorShape) else [operator.index(size)]


class RNNCell:
    """The base of recurrent cells.

    A subclass has the properties `state_size` and `output_size`, and a method `call` from one
    step's inputs and state to its output and the next state. It makes variables in `call` with
    `get_variable`, or in `build` with `add_variable`. Every call in one graph shares them.

    Parameters
    ----------
    trainable : bool
        Whether its variables are.
    name : str, optional
        The scope of its variables. The default is the class's name in snake case.
    dtype : DType, optional
        The type of its variables. The default is that of its first inputs in a graph.

    Examples
    --------
    >>> class Total(sn.nn.rnn_cell.RNNCell):
    ...     state_size = output_size = 1
    ...
    ...     def call(self, inputs, state):
    ...         return state + inputs, state + inputs
    >>> totals, _ = sn.nn.dynamic_rnn(Total(), [[[1.0], [2.0], [3.0]]], dtype=sn.float32)
    >>> sn.Session().run(totals).ravel()
    array([1., 3., 6.], dtype=float32)
    """

    # Defaults on the class, since cells written for early TensorFlow do not call __init__.
    trainable, built = True, False
    _name: str | None = None
    _reuse: Any = None
    _given_dtype: DType | None = None
    _input_dtype: DType | None = None
    _graph: Graph | None = None
    _variables: dict[Any, None] = {}

    def __init__(
        self, trainable: bool = True, name: str | None = None, dtype: Any = None, _reuse: Any = None
    ) -> None:
        self.trainable, self._name, self._reuse = trainable, name, _reuse
        self._given_dtype = None if dtype is None else dtypes.as_dtype(dtype)

    @property
    def state_size(self) -> Any:
        """The width or the `TensorShape` of one example's state, or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} must define state_size")

    @property
    def output_size(self) -> Any:
        """The width or the `TensorShape` of one example's output, or a nest of them."""
        raise NotImplementedError(f"{type(self).__name__} must define output_size")

    @property
    def name(self) -> str:
        """The name that its scope is made from."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z0-9])", "_", type(self).__name__)
        return self._name or ("private" * words.startswith("_") + words).lower()

    @property
    def dtype(self) -> DType | None:
        """The type of its variables, if that was given or it has been called."""
        return self._given_dtype or self._input_dtype

    @property
    def variables(self) -> list[Any]:
        """Its variables and those of the cells within it. There are none until it is called."""
        return list(self._variables)

    @property
    def trainable_variables(self) -> list[Any]:
        """Those of its variables that are trainable."""
        return [variable for variable in self.variables if variable.trainable]

    @property
    def weights(self) -> list[Any]:
        """The same as `variables`."""
        return self.variables

    @property
    def trainable_weights(self) -> list[Any]:
        """The same as `trainable_variables`."""
        return self.trainable_variables

    def zero_state(self, batch_size: Any, dtype: Any) -> Any:
        """Return zeros in the structure of `state_size`, for a batch size that may be a tensor."""
        with name_scope(f"{type(self).__name__.lstrip('_')}ZeroState", values=[batch_size]):
            return nest.map_leaves(
                lambda size: sources.zeros([batch_size, *sizes_of(size)], dtype), self.state_size
            )

    def add_variable(
        self,
        name: str,
        shape: Any,
        dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
        constraint: None = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        partitioner: Any = None,
        **options: Any,
    ) -> Any:
        """Get a variable in `build`. The arguments are those of `get_variable`."""
        return get_variable(
            name, shape, dtype or self.dtype, initializer, regularizer, trainable,
            partitioner=partitioner, use_resource=use_resource, constraint=constraint,
            synchronization=synchronization, aggregation=aggregation, **options,
        )  # fmt: skip

    add_weight = add_variable

    def build(self, inputs_shape: Any) -> None:
        """Make the variables, given the `TensorShape` of one step's inputs."""

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        """Return one step's output and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """Take one step. `scope` replaces the cell's name, if this is its first call."""
        with graph_of(nest.flatten((inputs, state))).as_default():
            inputs = nest.map_leaves(convert_to_tensor, inputs)
        with self._entered(inputs, nest.map_leaves(lambda x: x.shape, inputs), scope):
            return self.call(inputs, state)

    def _keeps(self, base: type, *methods: str) -> bool:
        """Tell whether a subclass of `base` has left what a step does as it was."""
        names = ("__call__", "call", *methods)
        return all(getattr(type(self), name) is getattr(base, name) for name in names)

    def _get_variable(self, getter: Any, *, trainable: bool, **options: Any) -> Any:
        variable = getter(trainable=trainable and self.trainable, **options)
        self._variables.update(dict.fromkeys(parts_of(variable)))
        return variable

    @contextmanager
    def _entered(self, inputs: Any, step_shape: Any, scope: Any = None) -> Iterator[None]:
        """Enter the cell's scope, which is settled by its first call in a graph, and build it."""
        first = nest.flatten(inputs)[0]
        is_new = first.graph is not self._graph
        with first.graph.as_default():
            if is_new:
                named = scope or (self.name if self._reuse else None)
                with variable_scope(named, self.name, auxiliary_name_scope=False) as own:
                    self._scope: VariableScope = own
                self._variables, self._input_dtype = {}, first.dtype
            reuse = self._reuse if is_new or self._reuse else True
            with variable_scope(self._scope, reuse=reuse, custom_getter=self._get_variable):
                if is_new:
                    self.build(step_shape)
                yield
        self._graph, self.built = first.graph, True
