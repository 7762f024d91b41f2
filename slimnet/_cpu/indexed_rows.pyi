from slimnet._base.dtypes import Array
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

class Gather(Step):
    def __init__(self, out: Array, source: Array, indices: Array) -> None: ...

class ScatterRows(Step):
    def __init__(self, table: Array, rows: Array, indices: Array) -> None: ...

class GatherFromPart(Step):
    def __init__(
        self, out: Array, part: Array, indices: Array, start: int, n_rows: int
    ) -> None: ...
