"""The processes of an MPI job, with collectives that never wait for a rank that has given up.

A rank that fails or exits tells the others how many collectives it has been through. A rank that
is waiting in a later one knows that it would wait for ever, and ends the job.
"""

from __future__ import annotations

import atexit
import json
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array

_NOTICE_BYTES = 1 << 15
# A character takes at most twelve bytes in JSON.
_NOTICE_CHARACTERS = _NOTICE_BYTES // 13
# The launcher drops output that it has not yet passed on when the job is aborted.
_SECONDS_TO_FLUSH = 0.2


class World:
    """All ranks of the job.

    Attributes
    ----------
    rank, size : int
    rank_on_machine : int
        This rank's number among those that share its machine.
    """

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except ImportError as error:
            raise ImportError(
                "MPIStrategy needs mpi4py and an MPI library: install slimnet's `mpi` extra, and "
                "`pip install mpich` if the machine has no MPI of its own"
            ) from error
        self._mpi: Any = MPI
        # A communicator of its own, so that the program's messages cannot be taken for these.
        self._all: Any = MPI.COMM_WORLD.Dup()
        self.rank: int = self._all.rank
        self.size: int = self._all.size
        self._machine: Any = self._all.Split_type(MPI.COMM_TYPE_SHARED)
        self.rank_on_machine: int = self._machine.rank
        self._n_done = 0
        self._own_failures: set[int] = set()
        self._notices: list[dict[str, Any]] = []
        self._sent: list[Any] = []
        self._inbox = bytearray(_NOTICE_BYTES)
        if self.size > 1:
            self._listening = self._all.Irecv(self._inbox)
            self._earlier_hook, sys.excepthook = sys.excepthook, self._on_uncaught
            atexit.register(self._leave)

    def summed(self, array: Array) -> Array:
        """Return the sum of an array over the ranks."""
        total = np.array(array, order="C")
        self.add_up(total)
        return total

    def add_up(self, array: Array) -> None:
        """Replace a contiguous array by its sum over the ranks, in one all-reduce."""
        self._wait(self._all.Iallreduce(self._mpi.IN_PLACE, array))

    def first_array(self, array: Array) -> Array:
        """Return rank 0's array, which has the type and the shape of this one."""
        shared = np.array(array, order="C")
        self._wait(self._all.Ibcast(shared.reshape(-1).view(np.uint8)))
        return shared

    def first(self, value: Any) -> Any:
        """Return rank 0's Python value."""
        self._wait(self._all.Ibarrier())
        return self._all.bcast(value)

    def gathered(self, value: Any) -> list[Any]:
        """Return every rank's Python value."""
        self._wait(self._all.Ibarrier())
        return list(self._all.allgather(value))

    def gathered_on_machine(self, value: Any) -> list[Any]:
        """Return the values of the ranks that share this machine."""
        self._wait(self._all.Ibarrier())
        return list(self._machine.allgather(value))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Let an error in a `with` block end the job, unless all ranks raise one at that point."""
        try:
            yield
        except BaseException:
            self._own_failures.add(self._n_done)
            self._announce("failed:\n" + traceback.format_exc()[-_NOTICE_CHARACTERS:], False)
            raise

    def _wait(self, request: Any) -> None:
        while self.size > 1:
            for notice in self._notices:
                is_shared = notice["n_done"] in self._own_failures and not notice["is_last"]
                if notice["n_done"] <= self._n_done and not is_shared:
                    self._abort(f"rank {self.rank} is waiting for {notice['text']}")
            status = self._mpi.Status()
            if self._mpi.Request.Waitany([request, self._listening], status) == 0:
                break
            self._take_notice(status)
        request.Wait()
        self._n_done += 1

    def _take_notice(self, status: Any) -> None:
        self._notices.append(json.loads(self._inbox[: status.Get_count()]))
        self._listening = self._all.Irecv(self._inbox)

    def _announce(self, what: str, is_last: bool) -> None:
        text = f"rank {self.rank}, which {what}"
        notice = json.dumps({"n_done": self._n_done, "is_last": is_last, "text": text}).encode()
        others = [rank for rank in range(self.size) if rank != self.rank]
        self._sent += [self._all.Isend(notice, rank) for rank in others]

    def _leave(self) -> None:
        """Say that this rank exits, and wait until all have, so that no message is left over."""
        if self._mpi.Is_finalized():
            return
        self._announce("has exited", True)
        while sum(notice["is_last"] for notice in self._notices) < self.size - 1:
            status = self._mpi.Status()
            # MPI would wait by spinning, on a core that a rank which is still at work could use.
            while not self._listening.Test(status):
                time.sleep(0.002)
            self._take_notice(status)
        self._listening.Cancel()
        self._mpi.Request.Waitall([self._listening, *self._sent])

    def _on_uncaught(self, *error: Any) -> None:
        self._earlier_hook(*error)
        self._abort(f"rank {self.rank} failed")

    def _abort(self, cause: str) -> None:
        print(f"slimnet ends the MPI job: {cause}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FLUSH)
        self._mpi.COMM_WORLD.Abort(1)


_world: World | None = None


def joined() -> World | None:
    """Return the job, if this process has joined one."""
    return _world


def join() -> World:
    """Return the job, joining it first if need be. Every rank must do so."""
    global _world
    _world = _world or World()
    return _world
