from typing import Any

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._cpu.bands import Bands
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.isa import Table
from slimnet._cpu.pipeline import Stage

class Convolution(Stage):
    def __init__(
        self,
        table: Table,
        wide_table: Table,
        bands: Bands,
        out: Array,
        source: Array,
        filters: Array,
        epilogue: Epilogue,
        *,
        depthwise: bool,
        transposed: bool,
        steady: bool,
        threads: int,
        chunking: Chunking | None,
    ) -> None: ...

class Depthwise(Convolution): ...

class Winograd(Convolution):
    def __init__(self, chunk: int, *arguments: Any, **options: Any) -> None: ...
