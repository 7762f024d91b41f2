"""TensorFlow 1's two ways to convert a graph."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from slimnet._base import dtypes
from slimnet._base.limits import MAX_MESSAGE_BYTES
from slimnet._base.unsupported import refuse_given
from slimnet._deploy.frozen import Frozen, freeze
from slimnet._deploy.graphdef.graph_util import convert_variables_to_constants
from slimnet._deploy.graphdef.nodes import become, imported, needed_part, node_name
from slimnet._deploy.graphdef.read import check_nodes, parsed
from slimnet._deploy.importing.limits import Limits
from slimnet._deploy.importing.variables import as_value_errors
from slimnet._deploy.tflite import calibration
from slimnet._deploy.tflite.calibration import OpsSet, Optimize, TargetSpec
from slimnet._deploy.tflite.write import encoding as writing
from slimnet._formats.atomic import PathLike
from slimnet._formats.bounded import read_bounded
from slimnet._graph.operation import Tensor
from slimnet._runtime.session import Session

_ONLY_FLOAT32 = (
    "the only `inference_type` is float32; for int8, set a TFLiteConverter's `optimizations` and "
    "`representative_dataset`"
)


def toco_convert(
    input_data: Any,
    input_tensors: Sequence[Tensor],
    output_tensors: Sequence[Tensor],
    *,
    inference_type: Any = dtypes.float32,
    allow_custom_ops: bool = False,
    stateful: bool = False,
) -> bytes:
    """Convert a frozen GraphDef to the bytes of a ``.tflite`` file.

    Parameters
    ----------
    input_data : GraphDef
    input_tensors, output_tensors : list of Tensor
        Matched by name, so they may belong to another graph. The inputs give their shapes, in
        which only the first size may be open; it is 1 until the interpreter resizes it.
    inference_type : {float32}
    allow_custom_ops : bool
        It changes nothing: only builtin operators are ever written.
    stateful : bool
        Let each LSTM layer go on from the state in which the last ``invoke`` has left it.

    Raises
    ------
    ValueError
        If an op cannot be converted. The message names it.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, 4])
    >>> y = sn.nn.softmax(x)
    >>> sn.lite.toco_convert(y.graph.as_graph_def(), [x], [y])[4:8]
    b'TFL3'
    """
    if dtypes.as_dtype(inference_type) is not dtypes.float32:
        raise ValueError(_ONLY_FLOAT32)
    return writing.encode(_frozen(input_data, input_tensors, output_tensors), stateful)


def _frozen(
    input_data: Any, input_tensors: Sequence[Tensor], output_tensors: Sequence[Tensor]
) -> Frozen:
    inputs, outputs = list(input_tensors), list(output_tensors)
    if not outputs or not all(isinstance(tensor, Tensor) for tensor in inputs + outputs):
        raise TypeError("`input_tensors` and `output_tensors` are lists of tensors")
    for x in inputs:
        if x.sizes is None or None in x.sizes[1:]:
            raise ValueError(f"{x.name} has shape {x.shape}, but only its first size may be open")
    fed = {x.op.name: x for x in inputs if len(x.op.outputs) == 1}
    part = needed_part(input_data, [tensor.op.name for tensor in inputs + outputs], stop_at=fed)
    for node in part.node:
        # What the nodes say of their shapes may be for another batch size.
        node.attr.pop("_output_shapes", None)
        if node.name in fed:
            become(node, "Placeholder", dtype=fed[node.name].dtype, shape=fed[node.name].shape)
    graph = imported(part)
    ends = ([graph.get_tensor_by_name(t.name) for t in tensors] for tensors in (inputs, outputs))
    return freeze(next(ends), next(ends), {}, [x.sizes for x in inputs])


def convert_op_hints_to_stubs(session: Session | None = None, graph_def: Any = None) -> Any:
    """Return a copy of a GraphDef, or of a session's.

    TensorFlow needs this step to find each LSTM layer again. Here a layer is one op all along.

    Parameters
    ----------
    session : Session, optional
    graph_def : GraphDef, optional
        Exactly one of the two.

    Examples
    --------
    >>> graph_def = sn.constant(1.0).graph.as_graph_def()
    >>> sn.lite.convert_op_hints_to_stubs(graph_def=graph_def) == graph_def
    True
    """
    if (session is None) == (graph_def is None):
        raise ValueError("give exactly one of `session` and `graph_def`")
    whole = graph_def if session is None else session.graph_def
    return needed_part(whole, [node.name for node in whole.node])


class TFLiteConverter:
    """Converts a graph to TensorFlow Lite, in float32 or int8. An option that it lacks raises.

    Parameters
    ----------
    graph_def, input_tensors, output_tensors
        As for `toco_convert`.

    Attributes
    ----------
    optimizations : list
        ``[Optimize.DEFAULT]`` makes every layer int8, as `Model.quantize` does.
    representative_dataset : function
        For that, it yields typical samples: lists, or dicts by name, of an array for each input.
    inference_input_type, inference_output_type : {float32, int8, uint8}
        Those of a quantized file's ends.
    target_spec : TargetSpec
    inference_type, allow_custom_ops, stateful
        As for `toco_convert`.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, 4], name="x")
    >>> y = sn.slim.fully_connected(x, 2)
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     converter = sn.lite.TFLiteConverter.from_session(session, [x], [y])
    >>> converter.get_input_arrays(), converter.convert()[4:8]
    (['x'], b'TFL3')
    >>> converter.optimizations = [sn.lite.Optimize.DEFAULT]
    >>> converter.representative_dataset = lambda: ([x[None]] for x in np.eye(4))
    >>> converter.inference_input_type = converter.inference_output_type = sn.int8
    >>> interpreter = sn.lite.Interpreter(model_content=converter.convert())
    >>> interpreter.get_input_details()[0]["dtype"]
    <class 'numpy.int8'>
    """

    __slots__ = (
        "_graph_def",
        "_inputs",
        "_outputs",
        "allow_custom_ops",
        "inference_input_type",
        "inference_output_type",
        "inference_type",
        "optimizations",
        "representative_dataset",
        "stateful",
        "target_spec",
    )

    def __init__(
        self,
        graph_def: Any,
        input_tensors: Iterable[Tensor],
        output_tensors: Iterable[Tensor],
        input_arrays_with_shape: None = None,
        output_arrays: None = None,
        experimental_debug_info_func: Any = None,
    ) -> None:
        names = {"input_arrays_with_shape": input_arrays_with_shape, "output_arrays": output_arrays}
        refuse_given("TFLiteConverter", "give tensors, or use from_frozen_graph", **names)
        self._graph_def = graph_def
        self._inputs, self._outputs = list(input_tensors), list(output_tensors)
        self.inference_type: Any = dtypes.float32
        self.allow_custom_ops = False
        self.stateful = False
        self.optimizations: Iterable[str] = []
        self.representative_dataset: Any = None
        self.inference_input_type: Any = dtypes.float32
        self.inference_output_type: Any = dtypes.float32
        self.target_spec = TargetSpec()

    @classmethod
    def from_session(
        cls, sess: Session, input_tensors: Iterable[Tensor], output_tensors: Iterable[Tensor]
    ) -> TFLiteConverter:
        """Make a converter of a session's graph, with the variables' present values."""
        inputs, outputs = list(input_tensors), list(output_tensors)
        names = [tensor.op.name for tensor in inputs + outputs]
        return cls(convert_variables_to_constants(sess, sess.graph_def, names), inputs, outputs)

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: PathLike,
        input_arrays: Iterable[str],
        output_arrays: Iterable[str],
        input_shapes: Mapping[str, Any] | None = None,
    ) -> TFLiteConverter:
        """Make a converter of a binary ``.pb`` file. `input_shapes` has shapes by name."""
        inputs, outputs = list(input_arrays), list(output_arrays)
        try:
            data = read_bounded(graph_def_file, MAX_MESSAGE_BYTES)
            with as_value_errors():
                part = needed_part(parsed(data), map(node_name, inputs + outputs))
                limits = Limits(len(data))
                check_nodes(part, limits)
                graph = imported(part)
                for op in graph.get_operations():
                    limits.check(op)
                tensors = {
                    n: graph.get_tensor_by_name(n if ":" in n else f"{n}:0")
                    for n in inputs + outputs
                }
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(graph_def_file)}: {error}") from None
        for name, shape in (input_shapes or {}).items():
            if name not in inputs:
                raise ValueError(f"`input_shapes` names {name!r}, which is not among {inputs}")
            tensors[name].set_shape(shape)
        return cls(part, map(tensors.__getitem__, inputs), map(tensors.__getitem__, outputs))

    def get_input_arrays(self) -> list[str]:
        """Return the names of the inputs."""
        return [x.name.removesuffix(":0") for x in self._inputs]

    def convert(self) -> bytes:
        """Return the bytes of a ``.tflite`` file."""
        if dtypes.as_dtype(self.inference_type) is not dtypes.float32:
            raise ValueError(_ONLY_FLOAT32)
        given = self.inference_input_type, self.inference_output_type
        types = [dtypes.as_dtype(dtype or dtypes.float32).name for dtype in given]
        if odd := set(types) - {"float32", "int8", "uint8"}:
            raise ValueError(f"the ends are float32, int8 or uint8, not {odd.pop()}")
        asked, ops = set(self.optimizations or ()), self.target_spec._checked_ops()
        builtins = {OpsSet.TFLITE_BUILTINS, OpsSet.TFLITE_BUILTINS_INT8}
        if odd := (asked - {Optimize.DEFAULT}) | (ops - builtins):
            raise ValueError(f"{odd.pop()!r:.80} is in neither lite.Optimize nor lite.OpsSet")
        is_implied = ops == {OpsSet.TFLITE_BUILTINS_INT8}
        has_data = self.representative_dataset is not None
        quantizes = asked or is_implied or has_data or set(types) != {"float32"}
        if quantizes and not (asked and has_data):
            raise ValueError(
                "only whole networks are quantized, and that takes both "
                "`optimizations=[Optimize.DEFAULT]` and a `representative_dataset`"
            )
        frozen = _frozen(self._graph_def, self._inputs, self._outputs)
        if quantizes:
            frozen = calibration.quantized(frozen, self.representative_dataset, *types)
        return writing.encode(frozen, self.stateful)
