from slimnet._base.dtypes import Array
from slimnet._base.gru_arrays import GruCell, GruGradients, GruSteps
from slimnet._cpu.isa import Table
from slimnet._cpu.recurrent import Recurrent

class GruForward(Recurrent):
    def __init__(
        self,
        table: Table,
        out: GruSteps,
        driven_gates: Array,
        driven_candidate: Array,
        h: Array,
        cell: GruCell,
        steady: bool,
        threads: int,
    ) -> None: ...

class GruBackward(Recurrent):
    def __init__(
        self,
        table: Table,
        out: GruGradients,
        forward: GruSteps,
        by_y: Array,
        by_h: Array,
        cell: GruCell,
        threads: int,
    ) -> None: ...
