from collections.abc import Sequence
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

NUMBERS: list[np.dtype[Any]]
COMPARISONS: list[str]
INTEGER_MAPS: list[str]

def merged_axes(arrays: Sequence[Array]) -> list[list[int]]: ...

class Map(Step):
    def __init__(
        self,
        table: Table,
        function: int,
        arrays: Sequence[Array],
        alpha: float,
        threads: int,
        chunking: Chunking | None,
    ) -> None: ...

class Move(Step):
    def __init__(self, arrays: Sequence[Array], threads: int) -> None: ...

class Select(Step):
    def __init__(self, arrays: Sequence[Array], threads: int) -> None: ...

class Scalar(Step):
    def __init__(self, name: str, arrays: Sequence[Array], threads: int) -> None: ...

class WeightedSum(Step):
    def __init__(self, out: Array, x: Array, weights: Array) -> None: ...

class Cumsum(Step):
    def __init__(self, out: Array, x: Array, exclusive: bool, threads: int) -> None: ...
