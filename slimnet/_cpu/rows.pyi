from slimnet._base.dtypes import Array
from slimnet._base.windows import Window
from slimnet._cpu.chunking import Chunking
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class Softmax(Step):
    def __init__(
        self,
        table: Table,
        out: Array,
        logits: Array,
        threads: int,
        log: bool = False,
        loss: Array | None = None,
        labels: Array | None = None,
    ) -> None: ...

class Pool(Step):
    def __init__(
        self,
        table: Table,
        window: Window,
        is_max: bool,
        image: Array | None,
        pooled: Array | None,
        threads: int,
        chunking: Chunking | None,
        grad: Array | None = None,
        by_image: Array | None = None,
    ) -> None: ...
