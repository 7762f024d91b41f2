from typing import Any

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class Moments(Step):
    def __init__(
        self, table: Table, mean: Array, variance: Array, x: Array, threads: int
    ) -> None: ...

class NormalizeSums(Step):
    def __init__(
        self,
        table: Table,
        by_scale: Array,
        by_offset: Array,
        grad: Array,
        x: Array,
        mean: Array,
        variance: Array,
        epsilon: float,
        threads: int,
        chunking: Chunking | None,
    ) -> None: ...

class Normalize(Step):
    def __init__(
        self,
        table: Table,
        out: Array,
        x: Array,
        mean: Array,
        variance: Array,
        scale: Array,
        epsilon: float,
        epilogue: Epilogue,
        threads: int,
        chunking: Chunking | None,
    ) -> None: ...

class NormalizeGradient(Normalize):
    def __init__(self, by_scale: Array, by_offset: Array, *arguments: Any) -> None: ...
