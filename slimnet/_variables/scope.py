"""Variables found by name: nested scopes, and `get_variable`."""

from __future__ import annotations

import copy
import enum
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, InitVar, dataclass, field
from typing import Any

from slimnet._base import dtypes
from slimnet._base.shapes import TensorShape
from slimnet._graph.graph import Graph, GraphKeys
from slimnet._graph.op_def import convert_to_tensor
from slimnet._graph.scopes import get_collection, get_default_graph, graph_of
from slimnet._variables import initializers
from slimnet._variables.partitioned import PartitionedVariable, partition
from slimnet._variables.replication import (
    VariableAggregation,
    VariableSynchronization,
    is_trainable,
)
from slimnet._variables.variable import SliceInfo, Variable, refuse_constraint

_Stored = Variable | PartitionedVariable
_STORE_KEY = ("variables by name",)


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE
"""As a scope's `reuse`: create a variable if it is new, and share it otherwise."""


@dataclass
class _Opened:
    """The scopes that were opened within one, which a default name must differ from."""

    was_opened: bool = False
    children: dict[str, _Opened] = field(default_factory=dict)
    last_suffix: dict[str, int] = field(default_factory=dict)

    def at(self, path: str) -> _Opened:
        node = self
        for name in path.split("/") if path else ():
            node = node.children.setdefault(name, _Opened())
        return node

    def unused(self, prefix: str) -> str:
        suffix = self.last_suffix.get(prefix, 0)
        while self.at(name := f"{prefix}_{suffix}" if suffix else prefix).was_opened:
            suffix += 1
        self.last_suffix[prefix] = suffix
        return name


@dataclass
class _Store:
    variables: dict[str, _Stored] = field(default_factory=dict)
    opened: _Opened = field(default_factory=_Opened)


def _store(graph: Graph) -> _Store:
    stores: list[_Store] = graph.get_collection_ref(_STORE_KEY)
    if not stores:
        stores.append(_Store())
    return stores[0]


@dataclass(eq=False)
class VariableScope:
    """A prefix for the names of variables, and the defaults of `get_variable` under it.

    Examples
    --------
    >>> with sn.variable_scope("outer"), sn.variable_scope("inner") as scope:
    ...     scope.name, scope.reuse
    ('outer/inner', False)
    """

    reuse: Any
    name: str = ""
    initializer: Any = None
    regularizer: Any = None
    partitioner: Any = None
    custom_getter: Any = None
    original_name_scope: str = ""
    dtype: Any = dtypes.float32
    _: KW_ONLY
    # Hints that are ignored.
    caching_device: Any = None
    use_resource: bool | None = None
    constraint: None = None
    # Another name for `original_name_scope`.
    name_scope: InitVar[str] = ""

    def __post_init__(self, name_scope: str) -> None:
        refuse_constraint(self.constraint)
        self.original_name_scope = self.original_name_scope or name_scope

    def reuse_variables(self) -> None:
        """Share the variables that exist, from here to the end of the scope."""
        self.reuse = True

    def set_initializer(self, initializer: Any) -> None:
        """Change the default initializer."""
        self.initializer = initializer

    def set_regularizer(self, regularizer: Any) -> None:
        """Change the default regularizer."""
        self.regularizer = regularizer

    def set_partitioner(self, partitioner: Any) -> None:
        """Change the default partitioner."""
        self.partitioner = partitioner

    def set_custom_getter(self, custom_getter: Any) -> None:
        """Change the function through which variables are got."""
        self.custom_getter = custom_getter

    def set_dtype(self, dtype: Any) -> None:
        """Change the default type."""
        self.dtype = dtype

    def get_collection(self, name: str) -> list[Any]:
        """Return the items of a collection that are under this scope."""
        return get_collection(name, re.escape(self.name + "/") if self.name else None)

    def trainable_variables(self) -> list[Variable]:
        """Return the trainable variables under this scope."""
        return self.get_collection(GraphKeys.TRAINABLE_VARIABLES)

    def global_variables(self) -> list[Variable]:
        """Return the global variables under this scope."""
        return self.get_collection(GraphKeys.GLOBAL_VARIABLES)

    def local_variables(self) -> list[Variable]:
        """Return the local variables under this scope."""
        return self.get_collection(GraphKeys.LOCAL_VARIABLES)


def get_variable_scope() -> VariableScope:
    """Return the current variable scope.

    Examples
    --------
    >>> with sn.variable_scope("layer"):
    ...     sn.get_variable_scope().name
    'layer'
    """
    scopes = get_default_graph().scopes
    if scopes.variable_scope is None:
        scopes.variable_scope = VariableScope(False)
    scope: VariableScope = scopes.variable_scope
    return scope


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}/{name}" if prefix else name


def _chained(getter: Any, outer: Any) -> Any:
    if getter is None or outer is None:
        return getter or outer
    return lambda inner, *args, **kwargs: getter(functools.partial(outer, inner), *args, **kwargs)


@contextmanager
def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Iterable[Any] | None = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: Any = None,
    use_resource: bool | None = None,
    constraint: None = None,
    auxiliary_name_scope: bool = True,
) -> Iterator[VariableScope]:
    """Prefix the names of the variables and ops of a `with` block.

    Parameters
    ----------
    name_or_scope : str, VariableScope or None
        A name nests within the current scope. An earlier scope is entered again as it was.
    default_name : str, optional
        Used, with a suffix if it is taken, when `name_or_scope` is None.
    values : sequence, optional
        Tensors whose graph becomes the default within the block.
    initializer, regularizer, partitioner, dtype : optional
        Defaults for `get_variable`, which inner scopes inherit.
    custom_getter : function, optional
        Called in place of `get_variable`, with the plain getter as its first argument.
    reuse : True, AUTO_REUSE or None
        True shares existing variables and creates none. Inner scopes inherit it.
    caching_device, use_resource
        Hints that are ignored.
    constraint : None
    auxiliary_name_scope : bool
        Whether ops get the prefix too.

    Yields
    ------
    VariableScope

    Examples
    --------
    >>> with sn.variable_scope("layer"):
    ...     first = sn.get_variable("weights", [2])
    >>> with sn.variable_scope("layer", reuse=True):
    ...     sn.get_variable("weights") is first
    True
    """
    refuse_constraint(constraint)
    if not isinstance(name_or_scope, str | VariableScope | None):
        raise TypeError(f"name_or_scope must be a string or VariableScope, not {name_or_scope!r}")
    if reuse not in (True, False, None, AUTO_REUSE):
        raise ValueError(f"The reuse parameter must be True, None or AUTO_REUSE, not {reuse!r}")
    graph = graph_of(() if values is None else values)
    with graph.as_default():
        outer, opened = get_variable_scope(), _store(graph).opened
        if isinstance(name_or_scope, VariableScope):
            scope, op_prefix = copy.copy(name_or_scope), name_or_scope.name.rpartition("/")[2]
        elif name_or_scope is not None:
            scope, op_prefix = copy.copy(outer), name_or_scope
            scope.name = _joined(outer.name, name_or_scope)
        elif default_name is None:
            raise TypeError("If default_name is None then name_or_scope is required")
        elif reuse:
            raise ValueError("reuse=True cannot be used without a name_or_scope")
        else:
            scope, op_prefix = copy.copy(outer), default_name
            scope.name = _joined(outer.name, opened.at(outer.name).unused(default_name))

        scope.reuse = reuse or scope.reuse
        scope.custom_getter = _chained(custom_getter, scope.custom_getter)
        defaults = {"initializer": initializer, "regularizer": regularizer}
        for key, value in (defaults | {"partitioner": partitioner, "dtype": dtype}).items():
            if value is not None:
                setattr(scope, key, value)

        # Default names start afresh when a named scope is opened again, so that `reuse` finds them.
        node = opened.at(scope.name)
        afterwards = (
            copy.deepcopy(node) if isinstance(name_or_scope, VariableScope) else _Opened(True)
        )
        node.was_opened = True
        with graph.name_scope(op_prefix) if op_prefix and auxiliary_name_scope else nullcontext():
            if not isinstance(name_or_scope, VariableScope):
                scope.original_name_scope = _joined(graph.get_name_scope(), "")
            graph.scopes.variable_scope = scope
            try:
                yield scope
            finally:
                graph.scopes.variable_scope = outer
                vars(node).update(vars(afterwards))


def get_variable(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Iterable[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> Any:
    """Create the variable of this name in the current scope, or share it if the scope reuses.

    Parameters
    ----------
    name : str
    shape : sequence of int, optional
        Needed for a new variable, unless `initializer` is a value.
    dtype : DType, optional
    initializer : function, array_like or Tensor, optional
        A function of a shape and a type, or the first value itself. The default is the scope's,
        or else `glorot_uniform_initializer` for floats and zero for other types.
    regularizer : function, optional
        Its result on a new variable joins ``GraphKeys.REGULARIZATION_LOSSES``.
    trainable, collections, validate_shape, synchronization, aggregation
        As for `Variable`.
    partitioner : function, optional
        From a shape and a type to the number of parts along each axis.
    custom_getter, caching_device, use_resource, constraint
        As for `variable_scope`.

    Returns
    -------
    Variable
        Or, with a partitioner, an iterable of variables that reads as their concatenation.

    Examples
    --------
    >>> with sn.variable_scope("layer"):
    ...     sn.get_variable("weights", [3, 2])
    <Variable 'layer/weights:0' shape=(3, 2) dtype=float32>
    """
    scope = get_variable_scope()
    initializer = scope.initializer if initializer is None else initializer
    if dtype is None and (initializer is None or callable(initializer)):
        dtype = scope.dtype
    custom_getter = custom_getter or scope.custom_getter
    getter = functools.partial(custom_getter, _get) if custom_getter else _get
    return getter(
        name=_joined(scope.name, name),
        shape=shape,
        dtype=dtype,
        initializer=initializer,
        regularizer=regularizer or scope.regularizer,
        reuse=scope.reuse,
        trainable=is_trainable(trainable, synchronization, aggregation),
        collections=collections,
        caching_device=caching_device,
        partitioner=partitioner or scope.partitioner,
        validate_shape=validate_shape,
        use_resource=use_resource,
        constraint=constraint,
    )


def _get(
    name: str,
    shape: Any = None,
    dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    reuse: Any = None,
    trainable: bool | None = None,
    collections: Iterable[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    constraint: None = None,
    synchronization: Any = VariableSynchronization.AUTO,
    aggregation: Any = VariableAggregation.NONE,
) -> _Stored:
    """Get a variable by its full name. A custom getter is handed this function."""
    refuse_constraint(constraint)
    trainable = is_trainable(trainable, synchronization, aggregation)
    graph, shape = get_default_graph(), TensorShape(shape)
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    variables = _store(graph).variables
    if name in variables:
        return _shared(variables[name], name, shape, dtype, reuse)
    if reuse and reuse is not AUTO_REUSE:
        raise ValueError(
            f"Variable {name} does not exist, or was not created with get_variable(). "
            "Did you mean to set reuse=AUTO_REUSE in its scope?"
        )

    def create(name: str, part: SliceInfo | None) -> Variable:
        value = functools.partial(first_value, part)
        variable = Variable(value, trainable, collections, validate_shape, name=name)
        variable._save_slice_info = part
        if regularizer is not None:
            with graph.name_scope(f"{name}/Regularizer/"):
                penalty = regularizer(variable)
            if penalty is not None:
                graph.add_to_collection(GraphKeys.REGULARIZATION_LOSSES, penalty)
        return variable

    with graph.name_scope(None), graph.control_dependencies(None):
        shape, dtype, first_value = _first_value(name, shape, dtype, initializer)
        if partitioner is None or not shape.rank:
            variables[name] = create(name, None)
        else:
            axis, slices = partition(name, shape.as_list(), partitioner(shape=shape, dtype=dtype))
            parts = [create(f"{name}/part_{index}", part) for index, part in enumerate(slices)]
            variables[name] = PartitionedVariable(name, parts, axis, shape)
    return variables[name]


def is_taken(name: str) -> bool:
    """Tell whether `get_variable` has made a variable of this full name."""
    return name in _store(get_default_graph()).variables


def adopt_variable(name: str, value: Any, trainable: bool) -> Variable:
    """Create a variable under this full name, whose scopes default names then avoid."""
    store, scope = _store(get_default_graph()), name
    while scope := scope.rpartition("/")[0]:
        store.opened.at(scope).was_opened = True
    with get_default_graph().name_scope(None):
        variable = Variable(lambda: value, trainable, name=name)
    store.variables[name] = variable
    return variable


def _shared(variable: _Stored, name: str, shape: TensorShape, dtype: Any, reuse: Any) -> _Stored:
    if not reuse:
        raise ValueError(
            f"Variable {name} already exists, disallowed. "
            "Did you mean to set reuse=True or reuse=AUTO_REUSE in its scope?"
        )
    if not shape.is_compatible_with(variable.shape):
        raise ValueError(
            f"Trying to share variable {name}, but specified shape {shape} "
            f"and found shape {variable.shape}."
        )
    if dtype not in (None, variable.dtype):
        raise ValueError(
            f"Trying to share variable {name}, but specified dtype {dtype.name} "
            f"and found dtype {variable.dtype.name}."
        )
    return variable


def _first_value(
    name: str, shape: TensorShape, dtype: Any, initializer: Any
) -> tuple[Any, Any, Callable[[SliceInfo | None], Any]]:
    """Return a new variable's shape and type, and the function that makes it or a part of it."""
    if initializer is not None and not callable(initializer):
        if shape.rank is not None:
            raise ValueError(f"{name}: If initializer is a constant, do not specify shape.")
        value = convert_to_tensor(initializer, dtype, f"{name}/initial_value")
        return value.shape, value.dtype, lambda part: value if part is None else value[part.region]

    dtype = dtype or dtypes.float32
    if initializer is None:
        initializer = initializers.GlorotUniform if dtype.is_floating else initializers.Zeros
    if isinstance(initializer, type):
        initializer = initializer()
    takes: Any = ("shape", "partition_info")
    if not isinstance(initializer, initializers.Initializer):
        takes = inspect.signature(initializer).parameters
    if not takes:
        return _first_value(name, TensorShape(None), None, initializer())
    if not shape.is_fully_defined():
        raise ValueError(
            f"Shape of a new variable ({name}) must be fully defined, but instead was {shape}."
        )

    def make(part: SliceInfo | None) -> Any:
        sizes = shape.as_list() if part is None else part.var_shape
        extra = {"partition_info": part} if "partition_info" in takes else {}
        try:
            value = convert_to_tensor(initializer(sizes, dtype=dtype, **extra), dtype)
        except (TypeError, ValueError) as error:
            error.add_note(f"in the initializer of {name}, a {dtype.name} variable of {sizes}")
            raise
        if not value.shape.is_compatible_with(sizes):
            raise ValueError(f"{name}: its initializer gave the shape {value.shape}, not {sizes}")
        value.set_shape(sizes)
        return value

    return shape, dtype, make


def no_regularizer(_: Any) -> None:
    """Stand for a regularizer, so that a variable does not get that of its scope.

    Examples
    --------
    >>> with sn.variable_scope("layer", regularizer=sn.nn.l2_loss):
    ...     biases = sn.get_variable("biases", [2], regularizer=sn.no_regularizer)
    >>> sn.get_collection(sn.GraphKeys.REGULARIZATION_LOSSES)
    []
    """
