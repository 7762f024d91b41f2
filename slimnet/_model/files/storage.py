"""A model to and from a ``.slimnet`` file: its graph as a GraphDef, its values, and some JSON."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, BinaryIO

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.schema import schema_from_json
from slimnet._formats import model_file
from slimnet._graph.graph_def import own_graph, to_graph_def
from slimnet._graph.operation import Operation
from slimnet._model.building import as_seed, outputs_of
from slimnet._model.history import History
from slimnet._model.losses.channels_first import CHANNELS_FIRST_LOSSES
from slimnet._model.losses.custom import CustomLoss, Trace
from slimnet._model.losses.named import NAMED_LOSSES, Loss
from slimnet._model.losses.probabilities import SQUASHED_LOSSES
from slimnet._model.report import Report
from slimnet._model.state import State
from slimnet._network.network import Network
from slimnet._pruning.costs import Cost


def _serialized(operations: Iterable[Operation]) -> Array:
    graph_def = to_graph_def(operations, add_shapes=True)
    return np.frombuffer(graph_def.SerializeToString(deterministic=True), np.uint8)


def write(file: BinaryIO, state: State, report: Report | None) -> None:
    """Write a model."""
    network = state.network
    header: dict[str, Any] = {
        "input": network.input.name,
        "output": network.output.name,
        "trainable": sorted(network.trainable),
        "penalties": [tensor.name for tensor in network.penalties],
        "updates": [op.name for op in network.updates],
        "loss": state.loss.name,
        "seed": state.seed,
        "n_steps": state.n_steps,
        "is_trained": state.is_trained,
        "names": state.names,
        "report": None if report is None else asdict(report),
    }
    arrays = {"graph": _serialized(network.operations)}
    arrays |= {f"values/{name}": value for name, value in state.values.items()}
    trace = state.loss.to_save(state.outputs) if isinstance(state.loss, CustomLoss) else None
    if trace is not None:
        header["loss_tensors"] = [tensor.name for tensor in trace]
        arrays["loss_graph"] = _serialized(trace.operations)
    if state.schema is not None:
        header["schema"] = state.schema.as_json()
    # A model gets the first version that can hold it, so that an older slimnet reads what it can.
    version = 1 if state.schema is None else state.schema.version
    model_file.write(file, header, arrays, version=version)


def read(file: BinaryIO, name: str) -> tuple[State, Report | None]:
    """Read a model, or raise ValueError with the file's name and what is wrong with it."""
    try:
        header, arrays = model_file.read(file)
        return _state(header, arrays), _report(header["report"])
    except ValueError as error:
        raise ValueError(f"cannot load {name}: {error}") from None
    except (ArithmeticError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"cannot load {name}: its contents are malformed ({error!r})") from None


def _state(header: Any, arrays: dict[str, Array]) -> State:
    graph = own_graph(arrays["graph"].tobytes())
    network = Network(
        graph.get_tensor_by_name(header["input"]),
        graph.get_tensor_by_name(header["output"]),
        frozenset(header["trainable"]),
        tuple(map(graph.get_tensor_by_name, header["penalties"])),
        tuple(map(graph.get_operation_by_name, header["updates"])),
    )
    for end in (network.input, network.output):
        if end.dtype.numpy.hasobject:
            raise ValueError(f"a model works on numbers, but {end.name} holds strings")
    x = network.input
    if x.op.type != "Placeholder" or not x.sizes or None in x.sizes[1:]:
        raise ValueError(f"its input must be fed a batch of examples of one shape, but is {x!r}")
    values = {name: arrays[f"values/{name}"] for name in network.variables}
    for name, tensor in network.variables.items():
        if (values[name].shape, values[name].dtype) != (tensor.sizes, tensor.dtype.numpy):
            raise ValueError(f"the value of {name} does not fit its variable")
    if not 0 <= (n_steps := int(header["n_steps"])) < 2**62:
        raise ValueError(f"it claims to have trained for {n_steps} steps")
    input_name, output_name = header.get("names", State.names)
    state = State(
        network,
        values,
        outputs_of(network),
        _loss(header, arrays),
        as_seed(header["seed"]),
        n_steps,
        bool(header["is_trained"]),
        names=(str(input_name), str(output_name)),
    )
    if "schema" not in header:
        return state
    return replace(state, schema=schema_from_json(header["schema"], state.input_shape))


def _loss(header: Any, arrays: dict[str, Array]) -> Loss:
    if header["loss"] != CustomLoss.name:
        return {**NAMED_LOSSES, **SQUASHED_LOSSES, **CHANNELS_FIRST_LOSSES}[header["loss"]]()
    if "loss_graph" not in arrays:
        return CustomLoss(None)
    graph = own_graph(arrays["loss_graph"].tobytes())
    return CustomLoss(Trace(*map(graph.get_tensor_by_name, header["loss_tensors"])))


def _report(fields: Any) -> Report | None:
    if fields is None:
        return None
    costs = {key: Cost(*fields[key]) for key in ("cost_before", "cost_after")}
    report = Report(**fields | costs | {"history": History(fields.get("history", {}))})
    # A field of the wrong type must fail now, and not when the report is printed.
    repr(report)
    return report
