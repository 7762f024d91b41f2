from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._cpu.isa import Table
from slimnet._cpu.loop import Step

class MatMul(Step):
    def __init__(
        self,
        table: Table,
        out: Array,
        a: Array,
        b: Array,
        epilogue: Epilogue,
        steady: bool,
        threads: int,
    ) -> None: ...
