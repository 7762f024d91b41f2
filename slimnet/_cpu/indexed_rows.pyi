from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class SumByIndex(Step):
    def __init__(
        self,
        out: Array,
        rows: Array | None,
        values: Array,
        indices: Array,
        n_rows: int,
        limit: int,
        threads: int,
    ) -> None: ...

class UpdateRows(Step):
    def __init__(
        self,
        table: Table,
        rule: str,
        values: Sequence[Array],
        grad: Array,
        rows: Array,
        scalars: Sequence[Array],
        skips_zero: bool,
        threads: int,
    ) -> None: ...

class ScatterRows(Step):
    def __init__(self, table: Array, rows: Array, indices: Array) -> None: ...

class GatherFromPart(Step):
    def __init__(
        self, out: Array, part: Array, indices: Array, start: int, n_rows: int
    ) -> None: ...
