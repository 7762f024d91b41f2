"""Ops in which every process of an MPI job takes part. Outside a job they change nothing."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from slimnet._base import dtypes, mpi
from slimnet._base.dtypes import Array
from slimnet._graph.op_def import Gradients, OpDef
from slimnet._graph.operation import Operation


class Collective(OpDef, abstract=True):
    inputs = "input:T"
    stateful = True

    def exchange(self, world: mpi.World, array: Array) -> Array:
        """Return the result, given this rank's part."""
        raise NotImplementedError

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        world = mpi.joined()
        if world is None:
            return arrays[0]
        to_host = getattr(xp, "asnumpy", xp.asarray)
        return xp.asarray(self.exchange(world, to_host(arrays[0])))


class SumOverRanks(Collective):
    accepts = dtypes.NUMBERS

    def exchange(self, world: mpi.World, array: Array) -> Array:
        return world.summed(array)

    def gradient(self, op: Operation, *grads: Any) -> Gradients:
        return [self.apply(grads[0])]


class FromFirstRank(Collective):
    accepts = dtypes.NUMBERS | {dtypes.bool_}

    def exchange(self, world: mpi.World, array: Array) -> Array:
        return world.first_array(array)
