"""What an importer is asked for, and what it gives."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._base.shapes import Sizes
from slimnet._deploy.interface import Interface
from slimnet._network.network import Network

Result = TypeVar("Result")

_BATCH_LABEL = re.compile("batch|^b$", re.IGNORECASE)

GIVE_SHAPE = "give `input_shape`, the shape of one example"


class Selection(NamedTuple):
    """The part of a file to load. What is None is as the file has it.

    Attributes
    ----------
    inputs, outputs : tuple of str or None
        The file's names for the tensors at which the model begins and ends.
    input_shape : tuple, dict of tuples by input, or None
        The shape of one example, in the file's layout.
    """

    inputs: tuple[str, ...] | None = None
    outputs: tuple[str, ...] | None = None
    input_shape: Sizes | Mapping[str, Sizes] | None = None

    @property
    def is_whole(self) -> bool:
        """Whether every end is wanted, even an input that nothing reads."""
        return self.inputs is self.outputs is None

    def shapes_for(self, examples: Mapping[str, Sizes | None]) -> dict[str, Sizes]:
        """Return `input_shape` by input. A tuple is for all that have an open size."""
        if self.input_shape is None:
            return {}
        if isinstance(self.input_shape, Mapping):
            given = dict(self.input_shape)
        else:
            names = [name for name, sizes in examples.items() if sizes is None or None in sizes]
            given = dict.fromkeys(names or list(examples)[:1], self.input_shape)
        for name, shape in given.items():
            if name not in examples:
                raise ValueError(
                    f"`input_shape` names {name!r:.200}, but the inputs are {list(examples)!s:.400}"
                )
            if not shapes.compatible(examples[name], shape):
                raise ValueError(
                    f"`input_shape` {shape} does not fit one example of {name!r:.200}, which is "
                    f"{shapes.describe(examples[name])}"
                )
        return {name: shapes.merge(examples[name], shape) or () for name, shape in given.items()}


class Batching(NamedTuple):
    """Where a file's inputs hold the examples.

    Attributes
    ----------
    size : int or None
        How many examples the file is for, unless that is open.
    axes : dict
        For each input its axis, or None if it has one value for all.
    """

    size: int | None
    axes: Mapping[str, int | None]

    def examples(self, declared: Mapping[str, Sizes | None]) -> dict[str, Sizes | None]:
        """Return the shapes of the inputs without that axis."""
        return {
            name: sizes and tuple(n for axis, n in enumerate(sizes) if axis != self.axes[name])
            for name, sizes in declared.items()
        }

    def _shape(self, name: str, example: Sizes | None) -> Sizes:
        if example is None:
            raise ValueError(f"the shape of its input {name!r:.200} is unknown; {GIVE_SHAPE}")
        axis = self.axes[name]
        return example if axis is None else (*example[:axis], self.size, *example[axis:])

    def built(
        self,
        build: Callable[[Batching, Mapping[str, Sizes]], Result],
        declared: Mapping[str, Sizes | None],
        selection: Selection,
        may_be_open: bool,
    ) -> Result:
        """Build at the inputs' own shapes if that works, and else with `input_shape` in them."""
        examples = self.examples(declared)
        examples |= selection.shapes_for(examples)
        for name, example in examples.items():
            if None in (example or ()) and not may_be_open:
                described = shapes.describe(declared[name])
                raise ValueError(f"its input {name!r:.200} has the shape {described}; {GIVE_SHAPE}")
        fixed = {name: self._shape(name, example) for name, example in examples.items()}
        own = {
            name: fixed[name] if example is None else self._shape(name, example)
            for name, example in self.examples(declared).items()
        }
        if may_be_open and own != fixed:
            with suppress(ValueError):
                return build(self, own)
        return build(self, fixed)


def batchings(
    declared: Mapping[str, Sizes | None],
    labels: Mapping[str, Sequence[str]] | None = None,
    may_be_time_major: bool = False,
) -> list[Batching]:
    """Return the ways in which inputs of these shapes may hold the examples, the likeliest first.

    No format says which axis that is. `labels` has the names that a file gives its axes.
    """
    known = {name: (None,) if sizes is None else sizes for name, sizes in declared.items()}
    named = {name: [*(labels or {}).get(name, ()), *[""] * len(known[name])] for name in known}
    leads = [name for name, sizes in known.items() if sizes]
    if not leads:
        raise ValueError(f"none of its inputs {list(known)!s:.400} has an axis for the examples")
    lead = min(leads, key=lambda name: {None: 0, 1: 1}.get(known[name][0], 2))
    is_second = bool(_BATCH_LABEL.search("".join(named[lead][1:2])))
    is_second = is_second and not _BATCH_LABEL.search(named[lead][0])
    found = []
    for axis in [1] * is_second + [0] + [1] * (may_be_time_major and len(known[lead]) > 2):
        label, others = named[lead][axis], set(named[lead]) - {""}

        def places(name: str, size: int | None, label: str = label) -> list[int]:
            fitting = [at for at, n in enumerate(known[name]) if n in (size, None)]
            alike = [at for at in fitting if label and named[name][at] == label]
            fitting.sort(key=lambda at: known[name][at] != size)
            return alike or [at for at in fitting if named[name][at] not in others]  # noqa: B023

        # An exporter may have opened the batch of one input, and left another's at 1.
        is_half_open = any(1 in known[name] and not places(name, None) for name in known)
        is_half_open &= bool(_BATCH_LABEL.search(label))
        for size in [known[lead][axis]] + [1] * (known[lead][axis] is None and is_half_open):
            for pick in (0, -1):
                axes = {name: at[pick] if (at := places(name, size)) else None for name in known}
                found.append(Batching(size, axes | {lead: axis}))
    return [batching for at, batching in enumerate(found) if batching not in found[:at]]


def first_that_works(attempts: Iterable[Callable[[], Result]]) -> Result:
    """Return the first result, or raise the first ValueError if there is none."""
    errors = []
    for attempt in attempts:
        try:
            return attempt()
        except ValueError as error:
            errors.append(error)
    raise errors[0]


class Imported(NamedTuple):
    """A network for any batch size, with the file's names for its ends, and its values."""

    network: Network
    values: Mapping[str, Array]
    interface: Interface
