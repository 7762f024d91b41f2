from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class Sum(Step):
    def __init__(
        self,
        table: Table,
        out: Array,
        x: Array,
        divisor: float,
        threads: int,
        chunking: Chunking | None,
    ) -> None: ...

class Extreme(Step):
    def __init__(self, out: Array, x: Array, sign: int, threads: int) -> None: ...

class GlobalNorm(Step):
    def __init__(
        self, single: Table, twice: Table, out: Array, arrays: Sequence[Array], threads: int
    ) -> None: ...

class CheckFinite(Step):
    def __init__(self, table: Table, x: Array) -> None: ...

class CheckTrue(Step):
    def __init__(self, condition: Array) -> None: ...
