from slimnet._base.dtypes import Array
from slimnet._base.heads import Heads
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class Attention(Step):
    def __init__(self, table: Table, out: Array, heads: Heads, threads: int) -> None: ...

class AttentionGradient(Step):
    def __init__(
        self,
        table: Table,
        by_queries: Array,
        by_keys: Array,
        by_values: Array,
        grad: Array,
        heads: Heads,
        threads: int,
    ) -> None: ...
