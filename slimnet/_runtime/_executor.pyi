from collections.abc import Callable
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._cpu.loop import Step, StepList

class Rows:
    array: Array
    indices: Array
    def __init__(self, array: Array, indices: Any) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...

class Executable:
    prologue: StepList
    body: StepList
    commit: StepList
    def __init__(
        self,
        *parts: list[Step],
        scratch: Array,
        feeds: list[Array],
        fetches: list[Array],
        watched: list[Array],
        written: list[Array],
    ) -> None: ...
    def execute(self, values: list[Any], commits: bool) -> list[Any]: ...

class WarmRuns:
    _lock: Any
    def __init__(self, lock: Any, convert: Callable[[Any, Any], Any]) -> None: ...
    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any: ...
    def _remember(
        self,
        fetches: Any,
        feed_dict: Any,
        tensors: list[Any],
        is_tensor: list[bool],
        executable: Executable,
    ) -> None: ...
    def _forget_warm_runs(self) -> None: ...
