"""LiteRT's Python interface, on our planner and kernels."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from slimnet._base import dtypes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import TensorShape
from slimnet._base.unsupported import refuse_given
from slimnet._deploy.importing.variables import as_value_errors
from slimnet._deploy.tflite.read.operands import Value
from slimnet._deploy.tflite.read.quantized import grid_of, in_floats
from slimnet._deploy.tflite.read.translation import (
    Translation,
    carried_state,
    check_supported,
)
from slimnet._formats import tflite
from slimnet._formats.atomic import PathLike
from slimnet._graph.graph import Graph
from slimnet._graph.operation import Tensor
from slimnet._ops import sources
from slimnet._ops.families import known_sizes
from slimnet._ops.int8.layers import Dequantize, IntegerLayer, Quantize
from slimnet._ops.state import Assign, VariableV2
from slimnet._quantization.integer import in_integers
from slimnet._runtime.config import ConfigProto
from slimnet._runtime.session import Session

_NOT_ALLOCATED = "the tensors are not allocated: call allocate_tensors() first"


class _Program:
    """The model's graph at some input shapes, and a session for it."""

    def __init__(
        self,
        model: tflite.LiteModel,
        shapes: dict[int, tuple[int, ...]],
        kept: list[int],
        n_threads: int,
    ) -> None:
        stored = model.subgraphs[0]
        model = in_floats(model, stored.part_for(kept, ()), stored.inputs)
        main = model.subgraphs[0].part_for(kept, ())
        is_quantized = main.tensors is not stored.tensors
        self.grids = {index: grid_of(stored.tensors[index]) for index in (*shapes, *kept)}
        as_declared = all(main.tensors[index].shape == shape for index, shape in shapes.items())
        translation = Translation(model, as_declared)
        carried = [index for index in shapes if index not in main.inputs]
        with Graph().as_default() as graph:
            given = [_source(stored.tensors[i], shape, i in carried) for i, shape in shapes.items()]
            floats: dict[int, Value] = {
                index: self._converted(Dequantize, index, x)
                for index, x in zip(shapes, given, strict=True)
            }
            values = translation.build(main, floats)
            self.shapes = {index: tuple(value.shape) for index, value in values.items()}
            results = [
                self._converted(Quantize, index, translation.tensor(values, index))
                for index in kept + carried
            ]
        if is_quantized:
            given, results = in_integers(given, results, graph := Graph())
        ends = dict(zip(shapes, given, strict=True))
        self.inputs = {index: ends[index] for index in main.inputs}
        self.variables = {index: ends[index] for index in carried}
        self.places = {index: place for place, index in enumerate(kept)}
        self.results = results[: len(kept)]
        updates = map(Assign.create, self.variables.values(), results[len(kept) :])
        self.fetches = (*self.results, *updates)
        config = ConfigProto(intra_op_parallelism_threads=n_threads)
        self.session = Session(graph=graph, config=config)

    def _converted(self, kind: type[IntegerLayer], index: int, x: Tensor) -> Tensor:
        """Go between a quantized tensor of the file and the floats that it stands for."""
        grid = self.grids[index]
        return x if grid is None else kind(inputs=(grid,), output=grid).apply(x)

    def clear_variables(self) -> None:
        zeros = {index: _zeros(x) for index, x in self.variables.items()}
        self.session._write_values({
            self.variables[index].op.name: grid.quantize(x) if (grid := self.grids[index]) else x
            for index, x in zeros.items()
        })  # fmt: skip


def _source(tensor: tflite.LiteTensor, shape: tuple[int, ...], is_variable: bool) -> Tensor:
    kind = VariableV2 if is_variable else sources.Placeholder
    return kind.apply(dtype=dtypes.as_dtype(tensor.type), shape=TensorShape(shape))


def _zeros(like: Tensor) -> Array:
    return np.zeros(known_sizes(like), like.dtype.numpy)


def _require_main(subgraph_index: int) -> None:
    if subgraph_index:
        raise ValueError(f"only subgraph 0 has tensors that can be read, not {subgraph_index}")


class Interpreter:
    """Runs a TensorFlow Lite model, as LiteRT's interpreter would.

    An int8 model computes in integers, and gives the bits that TensorFlow Lite Micro gives.
    If the file keeps an LSTM's state, it carries over from one `invoke` to the next, until
    `reset_all_variables`.

    Parameters
    ----------
    model_path : str or Path, optional
    model_content : bytes, optional
        Exactly one of the two.
    num_threads : int, optional
        None or -1 means as many as a `Session` takes.
    experimental_preserve_all_tensors : bool
        Keep every tensor for `get_tensor`, not only the outputs. That prevents fusion. The other
        ``experimental_*`` arguments are hints that are ignored, but a delegate is refused.

    Raises
    ------
    ValueError
        If the model is malformed, or has operators that slimnet lacks.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [1, 2])
    >>> content = sn.lite.TFLiteConverter.from_session(sn.Session(), [x], [2 * x]).convert()
    >>> interpreter = sn.lite.Interpreter(model_content=content)
    >>> interpreter.allocate_tensors()
    >>> interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.float32([[1, 2]]))
    >>> interpreter.invoke()
    >>> interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    array([[2., 4.]], dtype=float32)
    """

    def __init__(
        self,
        model_path: PathLike | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Any = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = None,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        delegates = experimental_delegates or None
        refuse_given("Interpreter", "it has only its own kernels", experimental_delegates=delegates)
        if (model_path is None) == (model_content is None):
            raise ValueError("give exactly one of `model_path` and `model_content`")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < -1):
            raise ValueError(f"`num_threads` is an int from -1 up, not {num_threads!r}")
        self._n_threads = 0 if num_threads in (None, -1) else num_threads or 1
        self._source = "the model" if model_path is None else os.fspath(model_path)
        if not isinstance(model_content, bytes | bytearray | memoryview | None):
            raise TypeError(f"`model_content` is bytes, not {type(model_content).__name__}")
        with self._naming_the_file():
            self._model = (
                tflite.read(self._source)
                if model_content is None
                else tflite.decode(bytes(model_content))
            )
            self._main = main = self._model.subgraphs[0]
            check_supported(self._model, main)
        variables = carried_state(main)
        self._shapes = {index: main.tensors[index].shape for index in main.inputs + variables}
        computed = [index for op in main.operators for index in op.outputs]
        self._kept = main.outputs + (computed if experimental_preserve_all_tensors else [])
        self._program: _Program | None = None
        self._feeds: dict[Tensor, Array] = {}
        # By index, so that a small model's time does not go into finding its ends.
        self._inputs: dict[int, Array] = {}
        self._places: dict[int, int] = {}
        self._results: Sequence[Any] = ()
        self._fetches: tuple[Any, ...] = ()
        self._run: Callable[..., Any] = _refuse

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            with as_value_errors():
                yield
        except ValueError as error:
            raise ValueError(f"cannot load {self._source}: {error}") from None

    def allocate_tensors(self) -> None:
        """Plan the model for the present input shapes. If they have not changed, nothing does."""
        if self._program is not None:
            return
        with self._naming_the_file():
            program = _Program(self._model, self._shapes, self._kept, self._n_threads)
            program.clear_variables()
            feeds = {x: _zeros(x) for x in program.inputs.values()}
            program.session.explain(program.fetches, feeds)
        self._program, self._feeds, self._fetches = program, feeds, program.fetches
        self._inputs = {index: feeds[x] for index, x in program.inputs.items()}
        self._places = {at: x for at, x in program.places.items() if at not in self._inputs}
        self._results, self._run = list(map(_zeros, program.results)), program.session.run

    def _allocated(self) -> _Program:
        if self._program is None:
            raise ValueError(_NOT_ALLOCATED)
        return self._program

    def invoke(self) -> None:
        """Run the model on the inputs that are set."""
        self._results = self._run(self._fetches, self._feeds)

    def _details(self, index: int) -> dict[str, Any]:
        tensor = self._main.tensors[index]
        shape = (self._program.shapes if self._program else self._shapes).get(index, tensor.shape)
        scales, zero_points, axis = tensor.quantization or ([], [], 0)
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.signature or shape, np.int32),
            "dtype": np.dtype(tensor.type).type if tensor.type in np.sctypeDict else np.object_,
            "quantization": (scales[0], sum(zero_points)) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points).astype(np.int32),
                "quantized_dimension": axis,
            },
            "sparsity_parameters": {},
        }

    def get_input_details(self) -> list[dict[str, Any]]:
        """Return the ``"name"``, ``"index"``, ``"shape"``, ``"dtype"`` and so on of each input."""
        return list(map(self._details, self._main.inputs))

    def get_output_details(self) -> list[dict[str, Any]]:
        """Return the details of each output."""
        return list(map(self._details, self._main.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """Return the details of every tensor."""
        _require_main(subgraph_index)
        return list(map(self._details, range(len(self._main.tensors))))

    def _tensor_at(self, index: int) -> tflite.LiteTensor:
        if not 0 <= operator.index(index) < len(self._main.tensors):
            raise ValueError(f"there is no tensor {index}: the model has {len(self._main.tensors)}")
        return self._main.tensors[index]

    def _array(self, index: int) -> Array:
        stored, program = self._tensor_at(index).value, self._allocated()
        if index in program.inputs:
            return self._feeds[program.inputs[index]]
        if index in program.places:
            return np.asarray(self._results[program.places[index]])
        if index in program.variables:
            name = program.variables[index].op.name
            return program.session._read_values([name])[name]
        if stored is None:
            raise ValueError(f"tensor {index} is not kept; set experimental_preserve_all_tensors")
        return stored

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy an array, of exactly the tensor's type and shape, into an input or a variable."""
        fed = self._inputs.get(tensor_index) if type(value) is np.ndarray else None
        if fed is not None and value.dtype is fed.dtype and value.shape == fed.shape:
            fed[...] = value
            return
        name, program = self._tensor_at(tensor_index).name, self._allocated()
        tensor = program.inputs.get(tensor_index, program.variables.get(tensor_index))
        if tensor is None:
            raise ValueError(f"cannot set tensor {tensor_index} ({name!r}), which is no input")
        array = np.asarray(value)
        if array.dtype.type is not tensor.dtype.numpy.type or array.shape != tensor.sizes:
            raise ValueError(
                f"cannot set tensor {tensor_index} ({name!r}): it is {tensor.dtype.name} of shape "
                f"{tensor.sizes}, but got {array.dtype.name} of shape {array.shape}"
            )
        if tensor in self._feeds:
            self._feeds[tensor][...] = array
        else:
            program.session._write_values({tensor.op.name: array})

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """Return a copy of an output, an input, a variable or a constant."""
        place = self._places.get(tensor_index)
        if place is not None and not subgraph_index:
            return np.array(self._results[place])
        _require_main(subgraph_index)
        return self._array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """Return a function that gives a tensor with no copy. An input can be filled through it."""
        return lambda: self._array(tensor_index)

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Give an input or a variable another shape, which `allocate_tensors` then plans for.

        With `strict`, only sizes that are -1 in its ``"shape_signature"`` may change.
        """
        tensor, shape = self._tensor_at(input_index), tuple(map(operator.index, tensor_size))
        if input_index not in self._shapes or min(shape, default=0) < 0:
            raise ValueError(f"cannot resize tensor {input_index} ({tensor.name!r}) to {shape}")
        declared = tensor.signature or tensor.shape
        pairs = zip(declared, shape, strict=False)
        if strict and (len(shape) != len(declared) or any(a not in (-1, b) for a, b in pairs)):
            raise RuntimeError(f"a strict resize cannot turn {declared} into {shape}")
        if shape != self._shapes[input_index]:
            self._shapes[input_index] = shape
            self._program, self._run, self._inputs, self._places = None, _refuse, {}, {}

    def reset_all_variables(self) -> None:
        """Set the state of every LSTM to zero."""
        if self._program is not None:
            self._program.clear_variables()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """Return the names of the ``"inputs"`` and the ``"outputs"`` of each signature."""
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._model.signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> Callable[..., Any]:
        """Return a function from arrays by keyword to a dict of arrays. It resizes as needed."""
        keys = [key for key in self._model.signatures if signature_key in (None, key)]
        if len(keys) != 1:
            raise ValueError(f"`signature_key` must be one of {list(self._model.signatures)}")
        inputs, outputs = self._model.signatures[keys[0]]

        def run(**arrays: Any) -> dict[str, Array]:
            if arrays.keys() != inputs.keys():
                raise ValueError(f"the signature takes {sorted(inputs)}, not {sorted(arrays)}")
            for name, array in arrays.items():
                self.resize_tensor_input(inputs[name], np.shape(array))
            self.allocate_tensors()
            for name, array in arrays.items():
                self.set_tensor(inputs[name], array)
            self.invoke()
            return {name: self.get_tensor(index) for name, index in outputs.items()}

        return run


def _refuse(*arguments: Any) -> Any:
    raise RuntimeError(_NOT_ALLOCATED)
