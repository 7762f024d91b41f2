from slimnet._base.dtypes import Array
from slimnet._base.recurrence import Backward, Cell, Forward
from slimnet._cpu.isa import Table
from slimnet._cpu.recurrent import Recurrent

class LstmForward(Recurrent):
    def __init__(
        self,
        table: Table,
        out: Forward,
        driven: Array,
        h: Array,
        c: Array,
        cell: Cell,
        steady: bool,
        threads: int,
    ) -> None: ...

class LstmBackward(Recurrent):
    def __init__(
        self,
        table: Table,
        out: Backward,
        gates: Array,
        y: Array,
        earlier_c: Array,
        by_y: Array,
        by_h: Array,
        by_c: Array,
        cell: Cell,
        threads: int,
    ) -> None: ...
