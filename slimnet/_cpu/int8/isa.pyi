from typing import Any

from slimnet._base.dtypes import Array

ROW_VECTORS: int
PATCHES: int
MOST_PATCH_CHANNELS: int

class Table:
    name: str
    lanes: int
    group: int
    offset: int
    tile_vectors: int
    factor_bytes: int
    def __init__(self, name: str, address: int = 0) -> None: ...
    def factors(self, bias: Any, multipliers: Array, shifts: Array) -> Array: ...
    def interleave(self, weights: Array) -> None: ...

def table() -> Table: ...
