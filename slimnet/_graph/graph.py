"""The container of operations, with its names, scopes and collections."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from slimnet._graph.backward_pass import BackwardPass
from slimnet._graph.defaults import STACKS
from slimnet._graph.operand import Operand
from slimnet._graph.operation import Operation, Tensor

if TYPE_CHECKING:
    from slimnet._graph.op_def import OpDef

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_VALID_NAME = re.compile(r"[A-Za-z0-9._][A-Za-z0-9_.\\/>-]*")


class GraphKeys:
    """The names of the standard collections.

    Examples
    --------
    >>> weights = sn.Variable([1.0])
    >>> sn.get_collection(sn.GraphKeys.TRAINABLE_VARIABLES) == [weights]
    True
    """

    GLOBAL_VARIABLES = VARIABLES = "variables"
    LOCAL_VARIABLES = "local_variables"
    METRIC_VARIABLES = "metric_variables"
    MODEL_VARIABLES = "model_variables"
    TRAINABLE_VARIABLES = "trainable_variables"
    MOVING_AVERAGE_VARIABLES = "moving_average_variables"
    REGULARIZATION_LOSSES = "regularization_losses"
    LOSSES = "losses"
    UPDATE_OPS = "update_ops"
    SUMMARIES = "summaries"
    SUMMARY_OP = "summary_op"
    GLOBAL_STEP = "global_step"
    TRAIN_OP = "train_op"
    INIT_OP = "init_op"
    LOCAL_INIT_OP = "local_init_op"
    READY_OP = "ready_op"
    SAVERS = "savers"
    WEIGHTS = "weights"
    BIASES = "biases"
    ACTIVATIONS = "activations"


class Scopes(threading.local):
    """The `with` blocks of one graph that a thread is inside."""

    def __init__(self) -> None:
        self.name = ""
        self.device = ""
        self.control_inputs: tuple[Operation, ...] = ()
        self.variable_scope: Any = None


def _user_line() -> tuple[str, int] | None:
    frame: Any = sys._getframe(2)
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame = frame.f_back
    return frame and (os.path.basename(frame.f_code.co_filename), frame.f_lineno)


def _check_name(name: str) -> None:
    if not _VALID_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a valid name for an op or a scope")


class Graph:
    """A set of operations and the tensors that flow between them.

    Attributes
    ----------
    seed : int or None
        What `set_random_seed` set.

    Examples
    --------
    >>> graph = sn.Graph()
    >>> with graph.as_default():
    ...     total = sn.add(1.0, 2.0, name="total")
    >>> graph.get_tensor_by_name("total:0") is total
    True
    """

    def __init__(self) -> None:
        self.seed: int | None = None
        self.scopes = Scopes()
        self._operations: dict[str, Operation] = {}
        self._name_counts: dict[str, int] = {}
        self._collections: dict[Any, list[Any]] = {}
        self._finalized = False
        self.backward_passes: list[BackwardPass] = []

    def add_op(
        self, definition: OpDef, name: str, inputs: list[Tensor], attrs: dict[str, Any]
    ) -> Operation:
        """Add an op under exactly this name, in the current scopes. Builders call this."""
        self._check_not_finalized()
        if name in self._operations:
            raise ValueError(f"the graph already has an op named {name!r}")
        op = Operation(self, definition, name, inputs, attrs)
        op.origin = _user_line()
        op.control_inputs = list(self.scopes.control_inputs)
        op.device = self.scopes.device
        op.position = len(self._operations)
        definition.create_outputs(op)
        self._operations[name] = op
        self._name_counts.setdefault(name.lower(), 1)
        for tensor in inputs:
            tensor.readers.append(op)
        return op

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Take back the ops and the names of a block that raises."""
        n_ops, name_counts = len(self._operations), dict(self._name_counts)
        try:
            yield
        except BaseException:
            while len(self._operations) > n_ops:
                # The last op is the last reader of each of its inputs.
                for tensor in self._operations.popitem()[1].inputs:
                    tensor.readers.pop()
            self._name_counts = name_counts
            raise

    @property
    def version(self) -> int:
        """A number that grows with every op added."""
        return len(self._operations)

    @property
    def finalized(self) -> bool:
        """Whether `finalize` was called."""
        return self._finalized

    def finalize(self) -> None:
        """Refuse further ops, which catches a loop that grows the graph by mistake."""
        self._finalized = True

    def _check_not_finalized(self) -> None:
        if self._finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    @contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Make this the graph that new ops go to, within a `with` block."""
        STACKS.graphs.append(self)
        try:
            yield self
        finally:
            STACKS.graphs.pop()

    def as_graph_def(
        self,
        add_shapes: bool = False,
        *,
        from_version: int | None = None,
        use_pybind11_proto: bool = False,
    ) -> Any:
        """Return the graph as a GraphDef message, with the known shapes if `add_shapes`.

        With `from_version`, it has only the ops added since `version` was that.
        `use_pybind11_proto` is a hint that is ignored.
        """
        if add_shapes not in (None, False, True):
            raise TypeError(f"add_shapes cannot be {add_shapes!r}; give from_version by name")
        from slimnet._graph.graph_def import to_graph_def

        return to_graph_def(self.get_operations()[from_version:], add_shapes)

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """Return `name` within the current name scope, with a suffix if it is taken."""
        _check_name(name)
        if self.scopes.name:
            name = f"{self.scopes.name}/{name}"
        key = name.lower()
        suffix = self._name_counts.get(key, 0)
        unique = name
        while unique.lower() in self._name_counts:
            unique = f"{name}_{suffix}"
            suffix += 1
        if mark_as_used:
            self._name_counts[unique.lower()] = 1
            self._name_counts[key] = max(suffix, 1)
        return unique

    def full_name(self, name: str) -> str:
        """Resolve an op's or a scope's name. One that ends in a slash is taken as it is."""
        if not name.endswith("/"):
            return self.unique_name(name)
        _check_name(name)
        return name[:-1]

    @contextmanager
    def _scoped(self, field: str, value: Any) -> Iterator[None]:
        outer = getattr(self.scopes, field)
        setattr(self.scopes, field, value)
        try:
            yield
        finally:
            setattr(self.scopes, field, outer)

    @contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefix the names of new ops. An empty name returns to the top level."""
        full = self.full_name(name) if name else ""
        with self._scoped("name", full):
            yield f"{full}/" if full else ""

    def get_name_scope(self) -> str:
        """Return the current name scope."""
        return self.scopes.name

    @contextmanager
    def control_dependencies(self, control_inputs: Iterable[Any] | None) -> Iterator[None]:
        """Make new ops run after these. None clears the enclosing dependencies."""
        ops: dict[Operation, None] = {}
        if control_inputs is not None:
            ops = dict.fromkeys(self.scopes.control_inputs)
            for item in control_inputs:
                element = self.as_graph_element(item)
                ops[element if isinstance(element, Operation) else element.op] = None
        with self._scoped("control_inputs", tuple(ops)):
            yield

    @contextmanager
    def device(
        self, device_name: str | None = None, *, device_name_or_function: str | None = None
    ) -> Iterator[None]:
        """Ask for new ops to run on a device, such as ``"/cpu:0"``, given under either name."""
        device_name = device_name_or_function if device_name is None else device_name
        if not isinstance(device_name, str | None):
            raise TypeError(f"a device is a name such as '/cpu:0', not {device_name!r}")
        with self._scoped("device", device_name or ""):
            yield

    def get_operations(self) -> list[Operation]:
        """Return the ops in the order of their creation."""
        return list(self._operations.values())

    def get_operation_by_name(self, name: str) -> Operation:
        """Return the op of this name; raise KeyError if there is none."""
        if ":" in name:
            raise ValueError(f"{name!r} names a tensor, not an op")
        if name not in self._operations:
            raise KeyError(f"the graph has no op named {name!r}")
        return self._operations[name]

    def get_tensor_by_name(self, name: str) -> Tensor:
        """Return the tensor named like ``"op:0"``; raise KeyError if there is none."""
        op_name, _, index = name.partition(":")
        if not index.isdecimal():
            raise ValueError(f"{name!r} is not a tensor's name, which has the form 'op:index'")
        outputs = self.get_operation_by_name(op_name).outputs
        if int(index) >= len(outputs):
            raise KeyError(f"there is no tensor {name!r}: the op has {len(outputs)} outputs")
        return outputs[int(index)]

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        """Return the tensor or op of this graph that a name or an object stands for."""
        if isinstance(obj, str):
            if not (allow_tensor if ":" in obj else allow_operation):
                kind = "a tensor" if ":" in obj else "an op"
                raise ValueError(f"{obj!r} names {kind}, which is not allowed here")
            return self.get_tensor_by_name(obj) if ":" in obj else self.get_operation_by_name(obj)
        element = obj._as_graph_element() if isinstance(obj, Operand) else obj
        if not isinstance(element, Tensor | Operation):
            raise TypeError(f"expected a tensor, an op or the name of one, but got {obj!r:.80}")
        if not (allow_tensor if isinstance(element, Tensor) else allow_operation):
            raise TypeError(f"{element!r} is not of a kind that is allowed here")
        if element.graph is not self:
            raise ValueError(f"{element!r} is not an element of this graph")
        return element

    @property
    def collections(self) -> list[Any]:
        """The keys of the collections."""
        return list(self._collections)

    def get_all_collection_keys(self) -> list[str]:
        """Return the keys of the collections that have text for a name."""
        return [key for key in self._collections if isinstance(key, str)]

    def add_to_collection(self, name: Any, value: Any) -> None:
        """Append a value to a collection."""
        self._check_not_finalized()
        self.get_collection_ref(name).append(value)

    def add_to_collections(self, names: Any, value: Any) -> None:
        """Append a value to each of several collections, once."""
        for name in [names] if isinstance(names, str) else dict.fromkeys(names):
            self.add_to_collection(name, value)

    def get_collection_ref(self, name: Any) -> list[Any]:
        """Return the collection itself, which the caller may change."""
        return self._collections.setdefault(name, [])

    def get_collection(self, name: Any, scope: str | None = None) -> list[Any]:
        """Return a copy of a collection; with `scope`, the items whose names start to match it."""
        items = self._collections.get(name, [])
        if scope is None:
            return list(items)
        return [item for item in items if hasattr(item, "name") and re.match(scope, item.name)]

    def clear_collection(self, name: Any) -> None:
        """Remove a collection."""
        self._check_not_finalized()
        self._collections.pop(name, None)
