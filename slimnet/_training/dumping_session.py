"""A session that writes every tensor of every run to disk."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

from slimnet._base import errors, nest
from slimnet._formats.atomic import PathLike
from slimnet._graph.operation import Operation, Tensor
from slimnet._graph.traversal import ancestors
from slimnet._rewrites.specialize import BranchNotTakenError
from slimnet._runtime.feeds import read_feeds
from slimnet._runtime.session import Session
from slimnet._training.dumps import DEBUG_OP, write_dump


class WatchOptions(NamedTuple):
    """Which tensors of a run to dump: regular expressions for the start of a name or a type.

    Examples
    --------
    >>> sn.debug.WatchOptions(node_name_regex_allowlist="conv1/").debug_ops
    'DebugIdentity'
    """

    debug_ops: str | Sequence[str] = DEBUG_OP
    node_name_regex_allowlist: str | None = None
    op_type_regex_allowlist: str | None = None


def _without(tensors: list[Tensor], unwanted: Sequence[Tensor]) -> list[Tensor]:
    dropped = set(unwanted)
    return [x for x in tensors if x not in dropped]


class DumpingDebugWrapperSession:
    """Wraps a session, and dumps each run to a new folder ``run_*`` that `DebugDumpDir` reads.

    The dump has every tensor that the fetches depend on, under its name in the graph, including
    those that a plain run fuses away; so the last bits of a result may differ from a plain run's.
    A run that fails is dumped up to the op that failed.

    Parameters
    ----------
    sess : Session
    session_root : str or Path
        An empty folder, or one to be made.
    watch_fn : callable, optional
        Takes a run's fetches and feeds, and returns `WatchOptions`.
    thread_name_filter : str, optional
        A regular expression; the runs of threads with other names are not dumped.

    Examples
    --------
    >>> import os, tempfile
    >>> with tempfile.TemporaryDirectory() as root:
    ...     with sn.debug.DumpingDebugWrapperSession(sn.Session(), root) as session:
    ...         print(session.run(sn.add(1, 2)), len(os.listdir(root)))
    3 1
    """

    def __init__(
        self,
        sess: Session,
        session_root: PathLike,
        watch_fn: Callable[[Any, Any], Any] | None = None,
        thread_name_filter: str | None = None,
    ) -> None:
        if not isinstance(sess, Session):
            raise TypeError(f"expected a Session, not {sess!r:.80}")
        root = os.fsdecode(session_root)
        if os.path.exists(root) and (not os.path.isdir(root) or os.listdir(root)):
            raise ValueError(f"session_root must be an empty folder or a new one, unlike {root}")
        os.makedirs(root, exist_ok=True)
        self._session, self._root, self._watch_fn = sess, root, watch_fn
        self._thread_names = re.compile(thread_name_filter or "")
        self._n_dumps = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_session"), name)

    def as_default(self) -> AbstractContextManager[Any]:
        """Make this the session of `Tensor.eval` within a `with` block."""
        return Session.as_default(self)  # type: ignore[arg-type]

    def __enter__(self) -> DumpingDebugWrapperSession:
        self._session.__enter__()
        self._session._entered[-1].enter_context(self.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._session.__exit__(*exception)

    def run(
        self, fetches: Any, feed_dict: Any = None, options: Any = None, run_metadata: Any = None
    ) -> Any:
        """Do what `Session.run` does, and dump the run."""
        session = self._session
        if not self._thread_names.match(threading.current_thread().name):
            return session.run(fetches, feed_dict, options, run_metadata)
        with session._lock:
            ops, tensors = self._watched(fetches, feed_dict)
            run = partial(
                session.run, feed_dict=feed_dict, options=options, run_metadata=run_metadata
            )
            try:
                try:
                    result, values = run([fetches, tensors])
                except BranchNotTakenError as error:
                    tensors = _without(tensors, error.tensors)
                    result, values = run([fetches, tensors])
            except errors.OpError:
                self._dump(ops, self._computable(ops, tensors, feed_dict))
                raise
            self._dump(ops, dict(zip(tensors, values, strict=True)))
            return result

    def _watched(self, fetches: Any, feed_dict: Any) -> tuple[list[Operation], list[Tensor]]:
        """Return the ops of a run, and the tensors to dump."""
        watch = WatchOptions(*self._watch_fn(fetches, feed_dict)) if self._watch_fn else None
        debug_ops, names, types = watch or WatchOptions()
        if set(nest.flatten(debug_ops or DEBUG_OP)) != {DEBUG_OP}:
            raise ValueError(f"the only debug op is {DEBUG_OP!r}, not {debug_ops!r}")
        fed = read_feeds(self._session.graph, feed_dict)
        elements = [x for x in self._session._elements(fetches) if x not in fed]
        computed = ancestors([x.op if isinstance(x, Tensor) else x for x in elements], stop_at=fed)
        tensors = [
            x
            for x in dict.fromkeys([*fed, *(y for op in computed for y in op.outputs)])
            if re.match(names or "", x.op.name) and re.match(types or "", x.op.type)
            if x in fed or not self._is_unset(x)
        ]
        return list(dict.fromkeys([*(x.op for x in fed), *computed])), tensors

    def _is_unset(self, tensor: Tensor) -> bool:
        """Tell whether a tensor is a variable without a value, as in a run of the initializers."""
        while tensor.op.type == "Identity":
            tensor = tensor.op.inputs[0]
        return tensor.op.type == "VariableV2" and not self._session._has_value(tensor.op.name)

    def _computable(
        self, ops: list[Operation], tensors: list[Tensor], feed_dict: Any
    ) -> dict[Tensor, Any]:
        """After a failed run, which changed nothing, compute what depends on no failing op."""
        while True:
            try:
                return dict(zip(tensors, self._session._peek(tensors, feed_dict), strict=True))
            except BranchNotTakenError as error:
                tensors = _without(tensors, error.tensors)
            except errors.OpError as error:
                lost = {error.op}
                for op in ops:
                    if not lost.isdisjoint([*(x.op for x in op.inputs), *op.control_inputs]):
                        lost.add(op)
                spared = [x for x in tensors if x.op not in lost]
                tensors = spared if len(spared) < len(tensors) else []

    def _dump(self, ops: list[Operation], values: dict[Tensor, Any]) -> None:
        name = f"run_{time.time_ns() // 1000}_{self._n_dumps}"
        write_dump(os.path.join(self._root, name), ops, values)
        self._n_dumps += 1
