from collections.abc import Callable, Iterable

from slimnet._base.dtypes import Array

MAX_THREADS: int

class Step:
    scratch_bytes: int
    thread_bytes: int
    threads: int
    label: str
    on_failure: Callable[[], object] | None

class PythonStep(Step):
    def __init__(self, function: Callable[[], object]) -> None: ...

def scratch_size(steps: Iterable[Step]) -> int: ...

class StepList:
    heeds_signals: bool
    def __init__(self, steps: Iterable[Step], scratch: Array) -> None: ...
    def start_timing(self) -> Array: ...
    def stop_timing(self) -> None: ...
    def run(self, prepares: bool = False) -> int: ...
    def prepare(self) -> None: ...
