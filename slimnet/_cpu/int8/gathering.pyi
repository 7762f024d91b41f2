from collections.abc import Sequence
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._cpu.int8.maps import Stretches

class Pool(Stretches):
    def __init__(
        self, out: Array, x: Array, rows: Array, columns: Array, is_mean: bool, low: int, high: int,
        threads: int,
    ) -> None: ...  # fmt: skip

class Sum(Stretches):
    def __init__(
        self, out: Array, x: Array, zero_point: int, rescaling: Any, clamp: Sequence[int],
        threads: int,
    ) -> None: ...  # fmt: skip

class Softmax(Stretches):
    def __init__(self, out: Array, x: Array, exponentials: Array, threads: int) -> None: ...

class Resize(Stretches):
    def __init__(self, out: Array, x: Array, rows: Array, columns: Array, threads: int) -> None: ...

class MatrixProduct(Stretches):
    def __init__(
        self, out: Array, a: Array, b: Array, pairs: Array, zero_points: Sequence[int],
        rescaling: Any, clamp: Sequence[int], threads: int,
    ) -> None: ...  # fmt: skip
