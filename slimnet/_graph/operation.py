"""The nodes and edges of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from slimnet._base import shapes
from slimnet._base.dtypes import Array, DType
from slimnet._base.shapes import Sizes, TensorShape
from slimnet._graph.defaults import session_for
from slimnet._graph.operand import Operand

if TYPE_CHECKING:
    from slimnet._graph.graph import Graph
    from slimnet._graph.op_def import OpDef


class Tensor(Operand):
    """One output of an `Operation`: a value that exists only while a session runs the graph.

    Attributes
    ----------
    op : Operation
        The op that computes it.
    value_index : int
        Which output of `op` it is.
    dtype : DType
        The element type.

    Examples
    --------
    >>> y = 2 * sn.placeholder(sn.float32, [None, 3], name="x")
    >>> y.shape.as_list(), y.op.inputs[1].name
    ([None, 3], 'x:0')
    """

    __slots__ = ("__dict__", "dtype", "op", "readers", "sizes", "static_value", "value_index")
    dtype: DType
    # Set in a plan on what changes only when another plan writes a variable.
    steady = False

    def __init__(self, op: Operation, value_index: int, dtype: DType, sizes: Sizes | None) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype
        self.sizes = sizes
        # A constant's value, or that of a small integer tensor computed from constants and
        # shapes. A partly known shape is an object array with None in the gaps.
        self.static_value: Array | None = None
        # One entry for each input that this tensor is, so an op may stand twice.
        self.readers: list[Operation] = []

    @property
    def name(self) -> str:
        """The op's name and the output's index, as in ``"conv1/Relu:0"``."""
        return f"{self.op.name}:{self.value_index}"

    @property
    def graph(self) -> Graph:
        """The graph that holds it."""
        return self.op.graph

    @property
    def device(self) -> str:
        """The device asked for when its op was created."""
        return self.op.device

    @property
    def shape(self) -> TensorShape:
        """What is known of the shape before the graph runs."""
        return TensorShape(self.sizes)

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape; raise ValueError if `shape` contradicts it."""
        sizes = shapes.merge(self.sizes, shapes.as_sizes(shape))
        shapes.check_limits(sizes)
        self.sizes = sizes
        self.op.definition.shape_was_set(self.op)

    def consumers(self) -> list[Operation]:
        """Return the ops that read this tensor."""
        return list(self.readers)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Compute the tensor in `session`, or in the default session."""
        return session_for(self, session).run(self, feed_dict)

    def _as_tensor(self) -> Tensor:
        return self

    def _without_rows(self) -> Tensor:
        """Return the same value, but not as `IndexedSlices`."""
        return self

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"


class Operation:
    """A node of a `Graph`: it reads some tensors and computes others.

    Functions such as `matmul` create operations.

    Attributes
    ----------
    name : str
        Unique in the graph.
    type : str
        TensorFlow's name for what it computes, such as ``"MatMul"``.
    inputs, outputs : list of Tensor
    control_inputs : list of Operation
        Ops that run whenever this one does, and before it.
    graph : Graph

    Examples
    --------
    >>> op = sn.matmul([[1.0]], [[2.0]], transpose_b=True).op
    >>> op.type, op.get_attr("transpose_b")
    ('MatMul', True)
    """

    __slots__ = (
        "__weakref__", "attrs", "control_inputs", "definition", "device", "graph", "inputs", "name",
        "origin", "outputs", "position", "type",
    )  # fmt: skip

    def __init__(
        self,
        graph: Graph,
        definition: OpDef,
        name: str,
        inputs: list[Tensor],
        attrs: dict[str, Any],
    ) -> None:
        self.graph = graph
        self.definition = definition
        self.type = definition.type
        self.name = name
        self.inputs = inputs
        self.attrs = attrs
        self.outputs: list[Tensor] = []
        self.control_inputs: list[Operation] = []
        self.device = ""
        # Where it stands in the order of creation, and the line of user code that made it.
        self.position = 0
        self.origin: tuple[str, int] | None = None

    def values(self) -> tuple[Tensor, ...]:
        """Return the outputs."""
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        """Return an attribute as TensorFlow does: text as bytes, sequences as lists."""
        attrs = self.definition.all_attrs(self)
        if name not in attrs:
            raise ValueError(f"the op {self.name!r} ({self.type}) has no attribute {name!r}")
        value = attrs[name]
        if isinstance(value, str):
            return value.encode()
        return list(value) if isinstance(value, tuple) else value

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        """Run the op in `session`, or in the default session."""
        session_for(self, session).run(self, feed_dict)

    def explain(self, cause: object) -> str:
        """Return a message that says which op failed, on what, and where it came from."""
        names = self.definition.signature.names(len(self.inputs))
        pairs = list(zip(names, self.inputs, strict=False))[:8]
        facts = ", ".join(f"{name} {shapes.describe(tensor.sizes)}" for name, tensor in pairs)
        where = f"; the op was created at {self.origin[0]}:{self.origin[1]}" if self.origin else ""
        return f"{self.name}: {cause}\n  ({self.type}{' of ' if facts else ''}{facts}){where}"

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} type={self.type}>"
