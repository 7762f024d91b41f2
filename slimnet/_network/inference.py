"""Inference mode: batch norm uses its stored statistics, and dropout keeps everything."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from slimnet._graph.operation import Operation, Tensor
from slimnet._network.network import Network
from slimnet._ops import state

BATCH_NORM = "FusedBatchNormV3"
DROPOUT = "DropoutMask"


def statistics_of(batch_norm: Operation) -> tuple[str, str]:
    """Return the names of the variables in which a batch norm keeps its mean and its variance."""
    names = []
    for tensor in batch_norm.inputs[3:]:
        while tensor.op.type == "Identity":
            tensor = tensor.op.inputs[0]
        if tensor.op.type != "VariableV2":
            raise ValueError(
                batch_norm.explain(
                    "to run outside training, a batch norm needs one variable for its mean and one "
                    "for its variance, as slim.batch_norm gives it"
                )
            )
        names.append(tensor.op.name)
    return names[0], names[1]


def training_batch_norms(network: Network) -> list[Operation]:
    """Return the batch norms that use the statistics of each batch."""
    return [op for op in network.operations if op.type == BATCH_NORM and op.attrs["is_training"]]


def writers(network: Network, variables: Container[str]) -> set[Operation]:
    """Return the ops that cannot run without writing to one of these variables."""
    found: set[Operation] = set()
    for op in network.operations:
        written = map(state.holder, op.inputs[: op.definition.writes])
        if (
            any(holder and holder.name in variables for holder in written)
            or any(tensor.op in found for tensor in op.inputs)
            # A group is only its control inputs. An op with outputs can just stop waiting.
            or not (op.outputs or found.isdisjoint(op.control_inputs))
        ):
            found.add(op)
    return found


def without_moving_averages(network: Network) -> Network:
    """Return a copy that leaves the statistics of its batch norms for the caller to set."""
    statistics = {name for op in training_batch_norms(network) for name in statistics_of(op)}
    return network.copied(without=writers(network, statistics))


def switched(
    network: Network, chosen: Callable[[Operation], bool], without: Container[Operation] = ()
) -> Network:
    """Return a copy in which the chosen batch norms and dropouts are in inference mode."""

    def rebuild(op: Operation, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        if op.type not in (BATCH_NORM, DROPOUT) or not op.attrs["is_training"] or not chosen(op):
            return None
        attrs = op.attrs | {"is_training": False}
        return op.definition.create(*inputs, name=op.name + "/", **attrs).outputs

    return network.copied(rebuild, without)


def for_inference(network: Network) -> Network:
    """Return a copy that only computes the outputs, in inference mode."""
    forward = network.forward
    return switched(forward, lambda op: True, writers(forward, forward.variables))
