"""Looking inside a run: every tensor's value, and every step's time."""

from slimnet._runtime.tracing import Timeline
from slimnet._training.dumping_session import DumpingDebugWrapperSession, WatchOptions
from slimnet._training.dumps import DebugDumpDir, has_inf_or_nan

__all__ = [
    "DebugDumpDir",
    "DumpingDebugWrapperSession",
    "Timeline",
    "WatchOptions",
    "has_inf_or_nan",
]
