"""A plan whose ops ask for several GPUs: an ordinary plan for each, and the transfers between."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from slimnet._graph.graph import Graph
from slimnet._ops.families import known_sizes
from slimnet._rewrites.specialize import Program
from slimnet._runtime.gpu.executor import KnowsFeeds, run_together
from slimnet._runtime.gpu.mailbox import blank
from slimnet._runtime.gpu.partition import Share, partition
from slimnet._runtime.gpu.store import GpuStore
from slimnet._runtime.plan import Plan


def plan_on_gpu(program: Program, store: GpuStore, user_graph: Graph) -> Plan:
    """Return the plan of a program on one GPU, whichever is current."""
    gpu = store.kernels.gpu
    # An op may make an array as it binds, which must be complete for a run on any stream.
    with gpu.current():
        plan = Plan(program, store, user_graph)
    gpu.synchronize()
    return plan


class JointPlan:
    """Stands in for `Plan`.

    Parameters
    ----------
    program : Program
    stores : dict
        That of each GPU, by its number. The first has the variables.
    numbers : dict
        The GPU that each name of a device stands for. Ops with another name run on the first.
    user_graph : Graph
    """

    def __init__(
        self, program: Program, stores: Mapping[int, GpuStore], numbers: Mapping[str, int],
        user_graph: Graph,
    ) -> None:  # fmt: skip
        home = next(iter(stores))
        shares = partition(
            program,
            {number: store.kernels for number, store in stores.items()},
            lambda op: numbers.get(user_graph.get_operation_by_name(op.name).device, home),
        )
        self.shares = [plan_on_gpu(x.program, stores[n], user_graph) for n, x in shares.items()]
        self.written = self.shares[0].written
        self.executable = _JointExecutable(program, self.shares, list(shares.values()))

    def explain(self) -> str:
        """Return each GPU's plan as text."""
        return "\n\n".join(f"{plan.device}\n{plan.explain()}" for plan in self.shares)


class _JointExecutable(KnowsFeeds):
    def __init__(self, program: Program, plans: Sequence[Plan], shares: Sequence[Share]) -> None:
        super().__init__([blank(known_sizes(x), x.dtype.numpy) for x in program.feeds])
        self._executables: list[Any] = [plan.executable for plan in plans]
        self._feeds = [share.feeds for share in shares]
        self._fetches = [index for share in shares for index in share.fetches]

    def execute(self, values: list[Any], commits: bool) -> list[Any]:
        """Run on values of the feeds' shapes, and return the fetches."""
        fed = [[values[index] for index in indices] for indices in self._feeds]
        results = [x for own in run_together(self._executables, fed, commits) for x in own]
        by_place = dict(zip(self._fetches, results, strict=True))
        return [by_place[index] for index in range(len(results))]
