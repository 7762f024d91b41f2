"""Takes whole residual blocks out of a trained network, where that harms it least.

A gradient cannot tell what so large a change would do, so a block is tried first.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples, with_role
from slimnet._data.moments import MomentSums
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.skill import Exam
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.schedule import Schedule
from slimnet._model.state import State
from slimnet._network.inference import BATCH_NORM, DROPOUT
from slimnet._network.layers import ADDITIONS, Readers, is_view, own_variable, readers_of
from slimnet._network.network import Network
from slimnet._pruning.blocks import Block
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.session import Session

_N_EXAMPLES, _BATCH_SIZE = 64, 32
# A block that does so many times the harm of a round's cut is not tried again.
_OUT_OF_REACH = 30


def _shifts(x: Tensor, readers: Readers, gone: Container[str]) -> Iterator[str]:
    """Yield the variables that are added to a tensor's channels, and to nothing else that stays."""
    pending = [x]
    while pending:
        op = (y := pending.pop()).op
        if sum(reader is None or reader.name not in gone for reader in readers[y]) != 1:
            continue
        if y.shape[-1:] != x.shape[-1:] or op.name in gone:
            continue
        if op.type == "VariableV2" and own_variable(y, readers):
            yield op.name
        elif op.type in ("LayerNorm", BATCH_NORM):
            pending.append(op.inputs[2])
        elif op.type in ADDITIONS:
            pending += op.inputs
        elif is_view(op) or (op.type == "Mul" and op.inputs[1].op.type == DROPOUT):
            pending.append(op.inputs[0])


def _means(
    network: Network, session: Session, blocks: Sequence[Block], sample: Examples
) -> list[Array]:
    """Return the mean that each block adds to each channel."""
    branches = [network.graph.get_tensor_by_name(block.branch.name) for block in blocks]
    sums = [MomentSums() for _ in blocks]
    for columns in sample.sample(_N_EXAMPLES, 0).chunks(_BATCH_SIZE) if blocks else ():
        feeds = {network.inputs[name]: x for name, x in with_role(columns, "input").items()}
        for each, array in zip(sums, session.run(branches, feeds), strict=True):
            each.add(array)
    return [each.moments().mean for each in sums]


def _shifted(
    network: Network, values: Mapping[str, Array], trained: set[str], blocks: Sequence[Block],
    means: Sequence[Array],
) -> dict[str, Array]:  # fmt: skip
    """Return the values of the biases ahead of some blocks, with the blocks' means added."""
    readers, changed = readers_of(network.outputs.values()), dict[str, Array]()
    gone = {op.name for block in blocks for op in block.inner}
    for block, mean in zip(blocks, means, strict=True):
        found = _shifts(network.graph.get_tensor_by_name(block.shortcut.name), readers, gone)
        name = next((x for x in found if x in trained and values[x].size == mean.size), None)
        if name and np.isfinite(mean).all():
            value = changed.get(name, values[name])
            changed[name] = value + mean.astype(value.dtype)
    return changed


def with_means_of_blocks(
    network: Network,
    session: Session,
    values: Mapping[str, Array],
    trained: set[str],
    earlier: Surgery,
    later: Surgery,
    sample: Examples,
) -> dict[str, Array]:
    """Return new values for the biases that can stand in for the blocks that go by `later`."""
    blocks = [block for block in later.removed if earlier.has(block.branch.op)]
    return _shifted(network, values, trained, blocks, _means(network, session, blocks, sample))


def _exam(run: Run, predictor: Predictor, sample: Examples) -> Exam:
    """Return an exam of how far a model's outputs are from this one's."""
    chunks = (
        {key: x for key, x in columns.items() if key.role == "input"}
        | {Column("taught", name): y for name, y in predictor.scores(columns).items()}
        for columns in predictor.chunks(sample)
    )
    recipe = replace(run.recipe, teacher_weights=dict.fromkeys(predictor.scored, 1.0))
    return Exam(recipe.objective(predictor.state), chunks)


class Trials:
    """Compares the schedule's cuts with the loss of a block, by their harm for what they save.

    Blocks are tried in the order that their gate gradients give.
    """

    def __init__(self, run: Run, schedule: Schedule, trained: set[str]) -> None:
        self._run, self._schedule, self._trained = run, schedule, trained
        self._needed: set[int] = set()

    def cheaper(
        self, predictor: Predictor, earlier: Surgery, narrower: State, seed: Any
    ) -> tuple[Array, Predictor] | None:
        """Return the groups and the model left without one block, if that beats the last cut.

        That cut has gone from `earlier`, which left the predictor's network, to `narrower`.
        """
        schedule, state = self._schedule, predictor.state
        excess, numbers = schedule.excess(earlier.alive), np.arange(len(earlier.alive))
        left = {x: earlier.alive & (numbers != x) for x in earlier.blocks if x not in self._needed}
        savings = {group: excess - schedule.excess(alive) for group, alive in left.items()}
        groups = [group for group, saving in savings.items() if saving > 0]
        if not groups or (saved := excess - schedule.excess(schedule.surgery.alive)) <= 0:
            return None
        sample = self._run.examples.sample(_N_EXAMPLES, seed)
        exam = _exam(self._run, predictor, sample)
        rate = exam.losses(exam.answers(Predictor(narrower))).mean() / saved
        for group in sorted(groups, key=lambda group: schedule.scores[group] / savings[group]):
            block = [earlier.blocks[group]]
            means = _means(predictor.network, predictor.session, block, sample)
            changed = _shifted(predictor.network, state.values, self._trained, block, means)
            surgery = Surgery(schedule.channels, left[group])
            smaller = Predictor(state.with_values(changed).after(surgery, earlier))
            harm = exam.losses(exam.answers(smaller)).mean() / savings[group]
            if harm < rate:
                return left[group], smaller
            self._needed |= {group} if harm > _OUT_OF_REACH * rate else set()
            break
        return None
