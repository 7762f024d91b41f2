"""The CPU as back ends for the op table."""

from contextlib import contextmanager
from dataclasses import dataclass

import slimnet as sn
from slimnet._cpu import isa


@contextmanager
def selected(instruction_set):
    before = isa.selected()
    isa.select(instruction_set)
    try:
        yield
    finally:
        isa.select(before)


@dataclass
class Cpu:
    instruction_set: str

    @contextmanager
    def __call__(self, graph):
        # A stated number of threads spares each of the many sessions a look at the cgroup.
        config = sn.ConfigProto(intra_op_parallelism_threads=2)
        with selected(self.instruction_set), sn.Session(graph=graph, config=config) as session:
            yield session


EVERY_CPU = [Cpu(name) for name in isa.available()]
