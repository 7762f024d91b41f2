"""Finds the loop in ops that do the same to each slice of an ``Unpack``, one after another.

Recurrent cells with no integer layer of their own are unrolled. Their steps get the same grids, so
that C can have a loop again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from slimnet._graph.operation import Operation, Tensor
from slimnet._ops.int8.layers import IntegerLayer

_FEWEST_TURNS = 3


class Turn(NamedTuple):
    """One step of a loop.

    Attributes
    ----------
    place : int
        Which output it reads of each ``Unpack``; those tensors are its `slices`.
    carries : list of Tensor
        What it reads of the step before.
    form : list
        All else that decides its results, in a form that is equal for steps that do the same.
    """

    place: int
    ops: list[Operation]
    slices: list[Tensor]
    carries: list[Tensor]
    form: list[Any]

    @property
    def tensors(self) -> list[Tensor]:
        return [y for op in self.ops for y in op.outputs]


class Loop(NamedTuple):
    """Steps that do the same, and the other ops that must come before them and after."""

    before: list[Operation]
    turns: list[Turn]
    after: list[Operation]


def _key(value: Any) -> Any:
    if isinstance(value, IntegerLayer):
        return type(value), *(
            _key(getattr(value, x.name)) for x in fields(value) if x.name != "name"
        )
    is_array = isinstance(value, np.ndarray)
    return (value.dtype, value.shape, value.tobytes()) if is_array else repr(value)


class _Stages:
    """Groups ops by the latest slice that they depend on."""

    def __init__(self, operations: Sequence[Operation], unpack: Operation, places: range) -> None:
        self.places, self.groups = places, [list[Operation]() for _ in places]
        self.of = {unpack.outputs[place]: stage for stage, place in enumerate(places)}
        self._value = cache(lambda x: _key(x.op.attrs["value"]))
        for op in operations:
            # A first state may take the size of the batch from the layer before.
            if op.type != "Shape" and (stages := [self.of[x] for x in op.inputs if x in self.of]):
                self.of |= dict.fromkeys(op.outputs, max(stages))
                self.groups[max(stages)].append(op)

    def turn(self, stage: int, n_ops: int | None = None) -> Turn:
        turn = Turn(self.places[stage], self.groups[stage][:n_ops], [], [], [])
        names: dict[Tensor, Any] = {y: at for at, y in enumerate(turn.tensors)}
        for op in turn.ops:
            for x in (x for x in op.inputs if x not in names):
                if x.op.type == "Unpack" and x.value_index == turn.place:
                    names[x] = x.op
                    turn.slices.append(x)
                elif self.of.get(x) == stage - 1:
                    names[x] = "carry", len(turn.carries), x.dtype, x.sizes
                    turn.carries.append(x)
                else:
                    names[x] = self._value(x) if x.op.type == "Const" else x
            attrs = [(name, _key(value)) for name, value in op.attrs.items()]
            turn.form.append((op.type, attrs, [names[x] for x in op.inputs]))
        return turn

    def repeated(self) -> list[Turn]:
        """Return the steps, around the middle one, that do what that does."""
        middle = (len(self.places) - 1) // 2
        first, following = self.turn(middle), self.turn(middle + 1)
        if not first.ops or not {*following.carries} <= {*first.tensors}:
            return []
        sources = list(map(first.tensors.index, following.carries))

        def leads(turn: Turn, later: Turn) -> bool:
            tensors = turn.tensors
            return turn.form == later.form and [tensors[at] for at in sources] == later.carries

        turns = [first]
        for stage in reversed(range(middle)):
            if not leads(turn := self.turn(stage), turns[0]):
                break
            turns.insert(0, turn)
        for stage in range(middle + 1, len(self.places)):
            # All that follows the loop is in the group of its last step.
            is_last = stage == len(self.places) - 1
            if not leads(turns[-1], turn := self.turn(stage, len(first.ops) if is_last else None)):
                break
            turns.append(turn)
        return turns

    def loop(self, operations: Sequence[Operation], turns: list[Turn]) -> Loop:
        later = {op for ops in self.groups[self.places.index(turns[0].place) :] for op in ops}
        before = [op for op in operations if op not in later]
        later -= {op for turn in turns for op in turn.ops}
        return Loop(before, turns, [op for op in operations if op in later])


def loops_in(operations: Sequence[Operation]) -> Iterator[Loop]:
    """Yield the loop of each ``Unpack`` that has one, among ops that are in order."""
    for unpack in operations:
        if unpack.type == "Unpack" and len(places := range(len(unpack.outputs))) >= _FEWEST_TURNS:
            # Taken the wrong way, a loop is only what its steps do before they read their state.
            ways = (_Stages(operations, unpack, order) for order in (places, places[::-1]))
            found = [(x, turns) for x in ways if len(turns := x.repeated()) >= _FEWEST_TURNS]
            if found:
                stages, turns = max(found, key=lambda pair: len(pair[1][0].ops))
                yield stages.loop(operations, turns)
