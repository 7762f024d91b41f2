from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.int8.isa import Table
from slimnet._cpu.loop import Step

FUNCTIONS: tuple[str, ...]

class Stretches(Step): ...

class Quantize(Stretches):
    def __init__(
        self, table: Table, out: Array, x: Array, scale: float, zero_point: int, threads: int
    ) -> None: ...

class Dequantize(Stretches):
    def __init__(
        self, out: Array, x: Array, scale: float, zero_point: int, threads: int
    ) -> None: ...

class LookUp(Stretches):
    def __init__(
        self, table: Table, out: Array, x: Array, results: Array, threads: int
    ) -> None: ...

class Pairwise(Stretches):
    def __init__(
        self, table: Table, function: str, out: Array, a: Array, b: Array, starts: Array,
        axes: Sequence[Sequence[int]], zero_points: Sequence[int], factors: Array,
        clamp: Sequence[int], threads: int,
    ) -> None: ...  # fmt: skip
