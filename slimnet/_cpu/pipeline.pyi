from collections.abc import Sequence

from slimnet._base.dtypes import Array
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.loop import Step

LONGEST: int

class Stage(Step): ...

class Pipeline(Stage):
    def __init__(
        self,
        stages: Sequence[Step],
        chunking: Chunking,
        slabs: Array,
        tensors: Sequence[tuple[Array, bool]],
    ) -> None: ...
