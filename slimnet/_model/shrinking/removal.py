"""Takes whole residual blocks out of a trained network, where that harms it least.

A gradient cannot tell what so large a change would do, so a block is tried first.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Column, Examples
from slimnet._data.moments import MomentSums, with_channels
from slimnet._graph.operation import Tensor
from slimnet._model.fitting.run import Run
from slimnet._model.fitting.skill import Exam
from slimnet._model.predictor import Predictor
from slimnet._model.shrinking.pending_cut import PendingCut
from slimnet._model.shrinking.schedule import Schedule
from slimnet._network.inference import BATCH_NORM, DROPOUT
from slimnet._network.layers import ADDITIONS, Readers, is_view, own_variable, readers_of
from slimnet._pruning.surgery import Surgery

_N_EXAMPLES = 64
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


def with_means_of_blocks(cut: PendingCut) -> dict[str, Array]:
    """Return new values for the biases that can take over the means of the blocks that go."""
    blocks = [block for block in cut.later.removed if cut.earlier.has(block.branch.op)]
    present, sums = cut.network.graph.get_tensor_by_name, [MomentSums() for _ in blocks]
    for _, found in cut.batches([present(block.branch.name) for block in blocks], _N_EXAMPLES):
        for each, block, array in zip(sums, blocks, found, strict=True):
            each.add(with_channels(array, block.branch.sizes))
    values = cut.state.values
    readers, changed = readers_of(cut.network.outputs.values()), dict[str, Array]()
    gone = {op.name for block in blocks for op in block.inner}
    for block, mean in zip(blocks, (each.moments().mean for each in sums), strict=True):
        names = _shifts(present(block.shortcut.name), readers, gone)
        name = next((x for x in names if x in cut.trained and values[x].size == mean.size), "")
        if name:
            value = changed.get(name, values[name])
            changed[name] = value + mean.astype(value.dtype)
    return changed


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

    Only the block whose gate gradient promises the least harm is tried.
    """

    def __init__(self, run: Run, schedule: Schedule) -> None:
        self._run, self._schedule = run, schedule
        self._needed: set[int] = set()

    def cheaper(
        self, predictor: Predictor, earlier: Surgery, narrower: Predictor, seed: Any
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
        rate = exam.losses(exam.answers(narrower)).mean() / saved
        group = min(groups, key=lambda group: schedule.scores[group] / savings[group])
        later = Surgery(schedule.channels, left[group])
        trained = self._run.options.trained_in(state)
        cut = PendingCut(
            predictor.network, predictor.session, state, trained, earlier, later, sample
        )
        smaller = Predictor(state.with_values(with_means_of_blocks(cut)).after(later, earlier))
        harm = exam.losses(exam.answers(smaller)).mean() / savings[group]
        if harm > _OUT_OF_REACH * rate:
            self._needed.add(group)
        return (later.alive, smaller) if harm < rate else None
