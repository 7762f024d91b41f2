from slimnet._base.dtypes import Array
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class LayerNorm(Step):
    def __init__(
        self,
        table: Table,
        out: Array,
        x: Array,
        scale: Array,
        offset: Array | None,
        epsilon: float,
        threads: int,
    ) -> None: ...

class LayerNormGradient(Step):
    def __init__(
        self,
        table: Table,
        by_x: Array,
        by_scale: Array,
        by_offset: Array | None,
        grad: Array,
        x: Array,
        scale: Array,
        epsilon: float,
        threads: int,
    ) -> None: ...
