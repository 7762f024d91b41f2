from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.int8.convolution import Part
from slimnet._cpu.int8.isa import Table
from slimnet._cpu.loop import Step

class Product(Step):
    def __init__(
        self, table: Table, out: Array, x: Array, margins: Sequence[int], zero_point: int,
        parts: Sequence[Part], clamp: Sequence[int], kind: str, threads: int,
    ) -> None: ...  # fmt: skip
