"""Values that last from one run to the next, and the collections of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from slimnet._base.dtypes import DType
from slimnet._base.shapes import TensorShape
from slimnet._base.unsupported import refuse_given
from slimnet._graph.defaults import session_for
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.replicas import mirrored
from slimnet._graph.scopes import get_collection, graph_of
from slimnet._ops import control, logic, scattering, sources, state
from slimnet._variables.replication import (
    VariableAggregation,
    VariableSynchronization,
    is_trainable,
)


def listed(names: Iterable[str] | None) -> list[str]:
    """Return names as a list. A string is one name, not a name for each letter."""
    return [names] if isinstance(names, str) else list(names or ())


def refuse_constraint(constraint: Any) -> None:
    """Raise ValueError unless it is None."""
    if constraint is not None:
        raise ValueError("constraints on variables are not supported; assign after each step")


class SliceInfo(NamedTuple):
    """Where a part of a partitioned variable lies within the whole."""

    full_name: str
    full_shape: list[int]
    var_offset: list[int]
    var_shape: list[int]

    @property
    def region(self) -> tuple[slice, ...]:
        """The index that takes the part out of the whole."""
        corners = zip(self.var_offset, self.var_shape, strict=True)
        return tuple(slice(start, start + size) for start, size in corners)


class Variable(Operand):
    """A tensor whose value a session keeps, and that ops can change.

    A read sees the value from before the run, unless `control_dependencies` puts it after a write.

    Parameters
    ----------
    initial_value : array_like, Tensor, or a function that returns one
        What `initializer` assigns. Its shape must be fully known.
    trainable : bool, default True
        Whether optimizers change it by default.
    collections : list of str, optional
        The default is ``[GraphKeys.GLOBAL_VARIABLES]``.
    validate_shape : bool
        Must be true: a variable keeps its shape.
    caching_device, use_resource
        Hints that are ignored.
    name : str, optional
    dtype : DType, optional
        The type to convert `initial_value` to.
    shape, expected_shape : sequence of int, optional
        What the shape of `initial_value` must be.
    synchronization : VariableSynchronization
    aggregation : VariableAggregation
    variable_def, import_scope, constraint : None

    Attributes
    ----------
    op : Operation
        The op that stands for it; its name is the variable's in files.
    initializer : Operation
    initial_value : Tensor
    trainable : bool

    Examples
    --------
    >>> total = sn.Variable([1.0, 2.0], name="total")
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     session.run(total.assign_add([1.0, 1.0]))
    array([2., 3.], dtype=float32)
    """

    _save_slice_info: SliceInfo | None = None

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[str] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: None = None,
        dtype: Any = None,
        expected_shape: Any = None,
        import_scope: None = None,
        constraint: None = None,
        use_resource: bool | None = None,
        synchronization: Any = VariableSynchronization.AUTO,
        aggregation: Any = VariableAggregation.NONE,
        shape: Any = None,
    ) -> None:
        refuse_given(
            "Variable",
            "there are no meta graphs",
            variable_def=variable_def,
            import_scope=import_scope,
        )
        refuse_constraint(constraint)
        if initial_value is None:
            raise ValueError("a Variable needs an initial_value")
        if not validate_shape:
            raise ValueError("validate_shape=False is not supported; a variable keeps its shape")
        if shape is not None and not TensorShape(shape).is_fully_defined():
            raise ValueError(f"the shape {shape} is not supported; a variable keeps its shape")
        graph = graph_of([initial_value])
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else listed(collections)
        self.trainable = is_trainable(trainable, synchronization, aggregation)
        # A variable outlives the block that it is made in, so it must not wait for its ops.
        with (
            graph.as_default(),
            graph.control_dependencies(None),
            graph.name_scope(name or "Variable") as scope,
        ):
            with graph.name_scope("Initializer"):
                value = initial_value() if callable(initial_value) else initial_value
                self.initial_value = convert_to_tensor(value, dtype, "initial_value")
            like = self.initial_value
            for wanted in shape, expected_shape:
                if wanted is not None:
                    like.set_shape(wanted)
            if any(map(control.is_pivot, like.op.control_inputs)):
                raise ValueError(
                    f"the initial value of {scope[:-1]} is from within a branch of cond; "
                    "pass a function that makes it, or use get_variable"
                )
            self.op = state.VariableV2.create(name=scope, dtype=like.dtype, shape=like.shape)
            self.initializer = state.assign(self, mirrored(like)).op
            self._first_read = sources.identity(self.op.outputs[0], "read")
        graph.add_to_collections(keys + [GraphKeys.TRAINABLE_VARIABLES] * self.trainable, self)

    @classmethod
    def _adopt(cls, op: Operation, trainable: bool) -> Variable:
        """Wrap the op of a graph that was copied or imported. It may lack an initializer."""
        variable = cls.__new__(cls)
        variable.op, variable.trainable = op, trainable
        reads = [reader for reader in op.outputs[0].readers if reader.name == f"{op.name}/read"]
        variable._first_read = (reads[0] if reads else op).outputs[0]
        return variable

    @property
    def name(self) -> str:
        """The name of its tensor, as in ``"conv1/weights:0"``."""
        return self.op.outputs[0].name

    @property
    def dtype(self) -> DType:
        """The element type."""
        return self.op.outputs[0].dtype

    @property
    def shape(self) -> TensorShape:
        """The shape, which never changes."""
        return self.op.outputs[0].shape

    @property
    def graph(self) -> Graph:
        """The graph that holds it."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device asked for when it was created."""
        return self.op.device

    def _as_tensor(self) -> Tensor:
        return self.read_value() if self.graph.scopes.control_inputs else self._first_read

    def _as_graph_element(self) -> Tensor:
        return self.op.outputs[0]

    def value(self) -> Tensor:
        """Return the tensor that an op created now would read."""
        return self._as_tensor()

    def read_value(self) -> Tensor:
        """Create a read that comes after the current control dependencies."""
        return sources.identity(self.op.outputs[0], "read")

    def initialized_value(self) -> Tensor:
        """Return its value if it has one, and its initial value otherwise."""
        with self.graph.control_dependencies(None):
            return logic.where_v2(state.is_variable_initialized(self), self, self.initial_value)

    def eval(self, session: Any = None) -> Any:
        """Return its value in `session`, or in the default session."""
        return session_for(self, session).run(self)

    def load(self, value: Any, session: Any = None) -> None:
        """Set its value in `session`, or in the default session, without adding an op."""
        session_for(self, session)._write_values({self.op.name: value})  # type: ignore[attr-defined]

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Create the op that sets it; return the new value, or the op if not `read_value`."""
        return _result(state.assign(self, value, name=name), read_value)

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Create the op that adds to it; return the new value, or the op if not `read_value`."""
        return _result(state.assign_add(self, delta, name=name), read_value)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Any:
        """Create the op that subtracts; return the new value, or the op if not `read_value`."""
        return _result(state.assign_sub(self, delta, name=name), read_value)

    def scatter_update(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """Create the op that sets the rows of `IndexedSlices`, and return the new value."""
        return scattering.scatter_update(self, sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_add(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """Create the op that adds `IndexedSlices` to it, and return the new value."""
        return scattering.scatter_add(self, sparse_delta.indices, sparse_delta.values, name=name)

    def scatter_sub(
        self, sparse_delta: Any, use_locking: bool = False, name: str | None = None
    ) -> Tensor:
        """Create the op that subtracts `IndexedSlices` from it, and return the new value."""
        return scattering.scatter_sub(self, sparse_delta.indices, sparse_delta.values, name=name)

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


def _result(new_value: Tensor, read_value: bool) -> Tensor | Operation:
    return new_value if read_value else new_value.op


def global_variables(scope: str | None = None) -> list[Variable]:
    """Return the default graph's global variables, or those whose names start with `scope`.

    Examples
    --------
    >>> [sn.Variable(1.0, name="layer/w")] == sn.global_variables("layer")
    True
    """
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[Variable]:
    """Return the default graph's local variables, which checkpoints leave out.

    Examples
    --------
    >>> [sn.slim.local_variable(0)] == sn.local_variables()
    True
    """
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables that optimizers change by default.

    Examples
    --------
    >>> weight, count = sn.Variable(1.0), sn.Variable(0, trainable=False)
    >>> sn.trainable_variables() == [weight]
    True
    """
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def model_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables of the layers: weights and statistics, but no optimizer's slots.

    Examples
    --------
    >>> [sn.slim.model_variable("w", [2])] == sn.model_variables()
    True
    """
    return get_collection(GraphKeys.MODEL_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[Variable]:
    """Return the variables of which an `ExponentialMovingAverage` keeps averages.

    Examples
    --------
    >>> weight = sn.Variable(1.0)
    >>> update = sn.train.ExponentialMovingAverage(0.9).apply([weight])
    >>> sn.moving_average_variables() == [weight]
    True
    """
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


def variables_initializer(var_list: Sequence[Variable], name: str = "init") -> Operation:
    """Create the op that gives these variables their initial values.

    Examples
    --------
    >>> count, session = sn.Variable(7), sn.Session()
    >>> session.run(sn.variables_initializer([count]))
    >>> print(session.run(count))
    7
    """
    return sources.group(*(variable.initializer for variable in var_list), name=name)


def global_variables_initializer() -> Operation:
    """Create the op that gives the global variables their initial values.

    Examples
    --------
    >>> count, session = sn.Variable(7), sn.Session()
    >>> session.run(sn.global_variables_initializer())
    >>> print(session.run(count))
    7
    """
    return variables_initializer(global_variables())


def local_variables_initializer() -> Operation:
    """Create the op that gives the local variables their initial values.

    Examples
    --------
    >>> count, session = sn.slim.local_variable(7), sn.Session()
    >>> session.run(sn.local_variables_initializer())
    >>> print(session.run(count))
    7
    """
    return variables_initializer(local_variables())
