"""A model to and from a ``.slimnet`` file: its graph as a GraphDef, its values, and some JSON.

Version 1 has one input, one output and its loss. Version 2 added the schema. Version 3 lists any
number of ends, with open sizes, column names and the axes on which another runtime's file had the
examples, and what fills a table's missing cells, and its graph may be quantized. A file has the
lowest version that can hold it.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, BinaryIO

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._data.schema import schema_from_json
from slimnet._deploy.interface import Interface, interface_from_json
from slimnet._formats import model_file
from slimnet._graph.graph import Graph
from slimnet._graph.graph_def import own_graph, to_graph_def
from slimnet._graph.operation import Operation
from slimnet._model.arguments import non_negative
from slimnet._model.building import as_seed
from slimnet._model.history import History
from slimnet._model.losses.custom import CustomLoss, Trace
from slimnet._model.losses.named import NAMED_LOSSES, CrossEntropy, Loss
from slimnet._model.memory import Memory
from slimnet._model.report import Report
from slimnet._model.signature import Output, as_shape, outputs_of
from slimnet._model.state import State
from slimnet._network.network import Network
from slimnet._network.raising.networks import raised
from slimnet._pruning.costs import Cost

# What the name of a loss says of its output, before version 3.
_CHANNELS_FIRST, _OF_PROBABILITIES = "channels_first_", "_of_probabilities"
_FIRST_LOSSES = ("cross_entropy", "binary_cross_entropy", "mse", "custom")
# What later versions have added to a report stands beside it, where an earlier reader passes it by.
_MEMORY_FIELDS = "memory_before", "memory_after"
_LATER_FIELDS = (
    "agreement", "agreement_kind", "bytes_before", "bytes_after", "signal_to_noise",
    "removed", *_MEMORY_FIELDS,
)  # fmt: skip


def _serialized(operations: Iterable[Operation]) -> Array:
    graph_def = to_graph_def(operations, add_shapes=True)
    return np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8)


def _loss_graph(index: int) -> str:
    return f"loss_graph/{index}" if index else "loss_graph"


def _first_form(state: State, ends: dict[str, Any]) -> dict[str, Any] | None:
    """Return the ends as version 1 has them, if it can."""
    (x, *more_inputs), (y, *more_outputs), output = ends["inputs"], ends["outputs"], state.output
    is_plain = None not in state.input.shape and state.input.dtype == output.dtype == state.dtype
    is_first = isinstance(output.loss, CrossEntropy) and output.class_axis != -1
    if state.is_quantized or not state.interface.is_plain:
        return None
    if more_inputs or more_outputs or state.columns or not is_plain or y["weight"] != 1:
        return None
    if y["loss"] not in _FIRST_LOSSES or (is_first and output.class_axis != -len(output.shape)):
        return None
    is_squashed = bool(output.squashing) and output.squashing == output.presumed_loss.squashing
    loss = _CHANNELS_FIRST * is_first + y["loss"] + _OF_PROBABILITIES * is_squashed
    header = {"input": x["tensor"], "output": y["tensor"], "names": [x["name"], y["name"]]}
    return header | {"loss": loss} | {key: y[key] for key in y.keys() & {"loss_tensors"}}


def write(file: BinaryIO, state: State, report: Report | None) -> None:
    """Write a model."""
    network = state.network
    arrays = {"graph": _serialized(network.operations)}
    arrays |= {f"values/{name}": value for name, value in state.values.items()}
    ends: dict[str, Any] = {
        "inputs": [
            {"name": name, "tensor": x.name, "sizes": network.sizes.get(name)}
            for name, x in network.inputs.items()
        ],
        "outputs": [],
        "columns": state.columns,
    }
    for index, (name, output) in enumerate(state.outputs.items()):
        loss = output.loss
        fields: dict[str, Any] = {
            "name": name,
            "tensor": network.outputs[name].name,
            "loss": loss and loss.name,
        }
        trace = loss.to_save(output.shape, output.dtype) if isinstance(loss, CustomLoss) else None
        if trace is not None:
            fields["loss_tensors"] = [tensor.name for tensor in trace]
            arrays[_loss_graph(index)] = _serialized(trace.operations)
        ends["outputs"].append(fields | {"weight": output.weight, "class_axis": output.class_axis})
    first_form = _first_form(state, ends)
    header: dict[str, Any] = (first_form or ends) | {
        "trainable": sorted(network.trainable),
        "penalties": [tensor.name for tensor in network.penalties],
        "updates": [op.name for op in network.updates],
        "seed": state.seed,
        "n_steps": state.n_steps,
        "is_trained": state.is_trained,
        "report": None if report is None else asdict(report),
    }
    if state.fresh:
        header["fresh"] = sorted(state.fresh)
    if report is not None:
        header["report_notes"] = {name: header["report"].pop(name) for name in _LATER_FIELDS}
    if state.schema is not None:
        header["schema"] = state.schema.as_json()
    if state.interface != Interface():
        header["interface"] = state.interface.as_json()
    version = 3 if first_form is None else 1 if state.schema is None else state.schema.version
    model_file.write(file, header, arrays, version=version)


def read(file: BinaryIO, name: str) -> tuple[State, Report | None]:
    """Read a model, or raise ValueError with the file's name and what is wrong with it."""
    try:
        header, arrays = model_file.read(file)
        return _state(header, arrays), _report(header)
    except ValueError as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    except (ArithmeticError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load {name}: its contents are malformed ({error!r})") from None


def _migrated(header: Any) -> Any:
    """Return a header of version 1 or 2 as version 3 has it."""
    first, last = header.get("names", ("input", "output"))
    loss = header["loss"].removeprefix(_CHANNELS_FIRST).removesuffix(_OF_PROBABILITIES)
    output = {"name": last, "tensor": header["output"], "loss": loss, "weight": 1.0}
    # 0 is the first axis of an example, whatever its rank.
    output["class_axis"] = 0 if header["loss"].startswith(_CHANNELS_FIRST) else -1
    output["loss_tensors"] = header.get("loss_tensors")
    inputs = [{"name": first, "tensor": header["input"], "sizes": None}]
    return header | {"inputs": inputs, "outputs": [output], "columns": {}}


def _network(header: Any, graph: Graph) -> Network:
    inputs, outputs = (
        {str(end["name"]): graph.get_tensor_by_name(end["tensor"]) for end in header[key]}
        for key in ("inputs", "outputs")
    )
    if not inputs or not outputs or len(set(inputs.values())) < len(header["inputs"]):
        raise ValueError("its inputs and outputs are missing or repeated")
    sizes = {x["name"]: as_shape(x["sizes"]) for x in header["inputs"] if x["sizes"] is not None}
    for name, x in inputs.items():
        is_open = None in (x.sizes or ())[1:] and "input" not in header
        fits = shapes.compatible(x.sizes, (None, *sizes[name])) if name in sizes else True
        if (
            x.op.type != "Placeholder"
            or not x.sizes
            or not fits
            or (None in x.sizes[1:]) != is_open
        ):
            raise ValueError(
                f"its input must be fed a batch of examples of one shape, but is {x!r}"
            )
    return Network(
        inputs,
        outputs,
        frozenset(header["trainable"]),
        tuple(map(graph.get_tensor_by_name, header["penalties"])),
        tuple(map(graph.get_operation_by_name, header["updates"])),
        sizes,
    )


def _output(found: Output, fields: Any, loss: Loss | None) -> Output:
    rank = max(len(found.shape), 1)
    axis = shapes.positive_axis(int(fields["class_axis"]), rank) - rank
    weight = non_negative(fields["weight"], "an output's weight")
    return replace(found, loss=loss, weight=weight, class_axis=axis)


def _interface(fields: Any, network: Network) -> Interface:
    interface = interface_from_json(fields)
    for ends, tensors in ((interface.inputs, network.inputs), (interface.outputs, network.outputs)):
        for name, end in ends.items():
            if not 0 <= (end.batch_axis or 0) < len(tensors[name].sizes or ()) - end.is_merged:
                raise ValueError(f"{name!r} has no axis {end.batch_axis} for the examples")
    return interface


def _state(header: Any, arrays: dict[str, Array]) -> State:
    graph = own_graph(arrays["graph"].tobytes())
    header = header if "inputs" in header else _migrated(header)
    network = raised(_network(header, graph), keeps_widths=True)
    outputs = {
        name: _output(found, fields, _loss(fields, arrays.get(_loss_graph(index))))
        for index, ((name, found), fields) in enumerate(
            zip(outputs_of(network).items(), header["outputs"], strict=True)
        )
    }
    values = {name: arrays[f"values/{name}"] for name in network.variables}
    for name, tensor in network.variables.items():
        if (values[name].shape, values[name].dtype) != (tensor.sizes, tensor.dtype.numpy):
            raise ValueError(f"the value of {name} does not fit its variable")
    if not 0 <= (n_steps := int(header["n_steps"])) < 2**62:
        raise ValueError(f"it claims to have trained for {n_steps} steps")
    columns = {str(end): list(map(str, names)) for end, names in header["columns"].items()}
    state = State(
        network, values, outputs, as_seed(header["seed"]), n_steps, bool(header["is_trained"]),
        columns=columns, fresh=network.trainable.intersection(header.get("fresh", ())),
    )  # fmt: skip
    if "interface" in header:
        state = replace(state, interface=_interface(header["interface"], network))
    if "schema" not in header:
        return state
    return replace(state, schema=schema_from_json(header["schema"], state.input.shape))


def _loss(fields: Any, serialized: Array | None) -> Loss | None:
    if fields["loss"] != CustomLoss.name:
        return None if fields["loss"] is None else NAMED_LOSSES[fields["loss"]]()
    if serialized is None:
        return CustomLoss(None)
    graph = own_graph(serialized.tobytes())
    return CustomLoss(Trace(*map(graph.get_tensor_by_name, fields["loss_tensors"])))


def _report(header: Any) -> Report | None:
    if header["report"] is None:
        return None
    fields = header["report"] | header.get("report_notes", {})
    costs = {key: Cost(*fields[key]) for key in ("cost_before", "cost_after")}
    fields |= {name: Memory(*fields[name]) for name in _MEMORY_FIELDS if fields.get(name)}
    report = Report(**fields | costs | {"history": History(fields.get("history", {}))})
    # A field of the wrong type must fail now, and not when the report is printed.
    repr(report)
    return report
