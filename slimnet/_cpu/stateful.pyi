from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class Update(Step):
    def __init__(
        self,
        table: Table,
        rule: str,
        values: Sequence[Array],
        grad: Array,
        scale: Array | None,
        scalars: Sequence[Array],
        skips_zero: bool,
        threads: int,
    ) -> None: ...

class UpdateRows(Update):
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

class Uniform(Step):
    def __init__(
        self, table: Table, out: Array, state: Array, threads: int, keep: Array | None = None
    ) -> None: ...

class Normal(Uniform):
    def __init__(
        self, table: Table, out: Array, state: Array, threads: int, bound: float = ...
    ) -> None: ...
