from slimnet._base.dtypes import Array
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class BatchMatMul(Step):
    def __init__(self, table: Table, out: Array, a: Array, b: Array, threads: int) -> None: ...
