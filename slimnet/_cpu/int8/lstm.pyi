from collections.abc import Sequence
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._cpu.int8.isa import Table
from slimnet._cpu.int8.maps import Stretches

class Side:
    def __init__(self, table: Table, weights: Array, factors: Array, n_reads: int) -> None: ...

class Lstm(Stretches):
    def __init__(
        self, y: Array, h: Array, c: Array, x: Array, first_h: Array, first_c: Array, driving: Side,
        recurrent: Side, functions: Array, rescalings: Sequence[Any], cell_limits: Sequence[int],
        clamp: Sequence[int], threads: int,
    ) -> None: ...  # fmt: skip
