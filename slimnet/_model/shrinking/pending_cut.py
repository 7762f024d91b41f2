"""A cut that is about to be made, as the repairs that precede it see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from slimnet._base.dtypes import Array
from slimnet._data.examples import Examples, count_of, with_role
from slimnet._network.network import Network
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.session import Session

_BATCH_SIZE = 32


class PendingCut(NamedTuple):
    """The way from `earlier`, which has left the network that `session` runs, to `later`.

    Attributes
    ----------
    values : dict
        The variables in their present shapes, with the repairs so far.
    trained : set of str
        Those that a repair may change.
    """

    network: Network
    session: Session
    values: Mapping[str, Array]
    trained: set[str]
    earlier: Surgery
    later: Surgery
    sample: Examples

    def batches(
        self, fetches: Sequence[Any], most: int | None = None
    ) -> Iterator[tuple[float, Any]]:
        """Yield each batch's share of the sample, or of so many examples, and what it fetches."""
        sample = self.sample if most is None else self.sample.sample(most, 0)
        for columns in sample.chunks(_BATCH_SIZE) if fetches else ():
            feeds = {self.network.inputs[x]: y for x, y in with_role(columns, "input").items()}
            yield count_of(columns) / len(sample), self.session.run(fetches, feeds)
