"""A cut that is about to be made, as the repairs that precede it see it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, count_of, with_role
from slimnet._model.state import State
from slimnet._network.network import Network
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.session import Session

_LEAST_BATCH, _N_BATCHES = 32, 16
_MOST_PASSES = 16


def _blended(x: Array, others: Array, shares: Array) -> Array:
    """Move each example by its share of the way to another. What both have stays exactly."""
    rows = x.reshape(len(x), -1).astype(float)
    rows += shares[:, None] * (rows[others] - rows)
    return rows.reshape(x.shape)


@dataclass(frozen=True)
class PendingCut:
    """The way from `earlier`, which has left the network that `session` runs, to `later`.

    Attributes
    ----------
    state : State
        It has the variables in their present shapes, with the repairs so far.
    trained : set of str
        Those that a repair may change.
    n_wanted : int
        The examples that a regression should have. Blends make up for those that `sample` lacks.
    drawn : dict
        The samples by which the cut was chosen, which its repairs use again.
    """

    network: Network
    session: Session
    state: State
    trained: set[str]
    earlier: Surgery
    later: Surgery
    sample: Examples
    n_wanted: int = 0
    drawn: dict[Any, tuple[Array, Array] | None] = field(default_factory=dict)

    def batches(
        self, fetches: Sequence[Any], most: int | None = None
    ) -> Iterator[tuple[float, Any]]:
        """Yield each batch's share of the examples, or of so many, and what it fetches."""
        sample, inputs = self.sample.sample(most, 0) if most else self.sample, self.network.inputs
        amounts = {x for x in inputs if inputs[x].dtype.is_floating} - self.state.index_inputs
        n_passes = self.n_wanted // len(sample) if amounts and not most else 1
        n_passes = min(max(n_passes, 1), _MOST_PASSES)
        total, rng = n_passes * len(sample), np.random.default_rng(0)
        for columns in sample.chunks(max(_LEAST_BATCH, total // _N_BATCHES)) if fetches else ():
            count, given = count_of(columns), with_role(columns, "input")
            for index in range(n_passes):
                others, shares = rng.permutation(count), rng.uniform(0, 0.5, count)
                blends = {x: _blended(given[x], others, shares) for x in amounts if index}
                feeds = {inputs[name]: x for name, x in (given | blends).items()}
                yield count / total, self.session.run(fetches, feeds)
