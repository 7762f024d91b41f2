"""The replicas among which a run divides each batch, and how their processes keep in step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from slimnet._cuda.driver import require_gpu
from slimnet._data.examples import Share, share_of
from slimnet._runtime.session import gpu_number
from slimnet._training.strategies import Strategy, get_strategy

Result = TypeVar("Result")


class Replicas:
    """Those of a strategy, or else of an open scope's. Without either there is one.

    All processes make the same updates from the same sums, and so hold the same weights.

    Attributes
    ----------
    share : Share
        A process has all the replicas, or one.
    """

    def __init__(self, strategy: Strategy | None, device: str) -> None:
        self.strategy = strategy = strategy or get_strategy()
        for name in strategy._devices:
            if ("GPU" in name) != (device == "cuda"):
                raise ValueError(f"the model is on {device!r}, but the strategy names {name}")
        self.gpus = [number for number in map(gpu_number, strategy._devices) if number is not None]
        if self.gpus:
            require_gpu(max(self.gpus))
        self.share = Share(strategy._replica_ids, strategy.num_replicas_in_sync)
        self.n_processes = self.share.n_replicas // len(self.share.replicas)
        self.rank = self.share.replicas[0]
        self.together, self.gathered = strategy._together, strategy._gathered

    @property
    def is_alone(self) -> bool:
        """Whether there is nothing to add up, and no GPU to choose."""
        return self.share.n_replicas == 1 and not any(self.gpus)

    @property
    def of_process(self) -> Share:
        """This process's share of work that needs no replicas."""
        return Share(range(self.rank, self.rank + 1), self.n_processes)

    def scanned(self, n_examples: int) -> slice:
        """Return the examples that this process checks."""
        return share_of(n_examples, self.rank, self.n_processes)

    def once(self, job: Callable[[], Result]) -> Result:
        """Do a job in the first process. All get its result, or its complaint of input or files."""
        result = error = None
        if not self.rank:
            try:
                result = job()
            except (ValueError, OSError) as caught:
                error = caught
        shared: Result
        shared, their_error = self.strategy._first((result, error))
        if their_error is not None:
            raise error or their_error
        return shared

    def require_same(self, what: str, value: Any) -> None:
        """Raise ValueError unless every process has this value."""
        values = self.gathered(value)
        if odd := [rank for rank, theirs in enumerate(values) if theirs != values[0]]:
            raise ValueError(
                f"all ranks must make the same call, but the {what} of rank {odd[0]} is not that "
                f"of rank 0: {values[odd[0]]!r:.200} against {values[0]!r:.200}"
            )
