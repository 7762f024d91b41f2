"""Writing summaries, graphs and traces to a folder that TensorBoard reads."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Mapping
from typing import Any

from slimnet._formats import events
from slimnet._formats.atomic import PathLike
from slimnet._graph.graph import Graph


class FileWriter:
    """Appends events to a new file in a folder. Threads may share it.

    Parameters
    ----------
    logdir : str or Path
        It is made if it is missing.
    graph : Graph, optional
        Written first, for TensorBoard to draw.
    max_queue, flush_secs, session
        Hints that are ignored: every event is written at once.
    graph_def : GraphDef, optional
        In place of `graph`.
    filename_suffix : str, optional

    Examples
    --------
    >>> import tempfile
    >>> summary = sn.summary.scalar("loss", 0.25)
    >>> with tempfile.TemporaryDirectory() as folder, sn.summary.FileWriter(folder) as writer:
    ...     writer.add_summary(sn.Session().run(summary), global_step=1)
    """

    def __init__(
        self,
        logdir: PathLike,
        graph: Graph | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        graph_def: Any = None,
        filename_suffix: str | None = None,
        session: Any = None,
    ) -> None:
        self._logdir, self._suffix = os.fsdecode(logdir), filename_suffix or ""
        self._lock = threading.Lock()
        self._run_tags: set[str] = set()
        self._file: events.EventFile | None = None
        self.reopen()
        if graph is not None or graph_def is not None:
            self.add_graph(graph, graph_def=graph_def)

    def get_logdir(self) -> str:
        """Return the folder."""
        return self._logdir

    def add_summary(self, summary: Any, global_step: Any = None) -> None:
        """Add a `Summary`, or the bytes that running a summary op gave."""
        if hasattr(summary, "SerializeToString"):
            summary = summary.SerializeToString()
        if not isinstance(summary, bytes):
            raise TypeError(
                f"add_summary takes a Summary or the value of a summary op, not {summary!r:.80}"
            )
        self._add(global_step, summary=events.parse_summary(summary))

    def add_graph(self, graph: Any, global_step: Any = None, graph_def: Any = None) -> None:
        """Add a Graph or a GraphDef."""
        if graph is not None and graph_def is not None:
            raise ValueError("give either `graph` or `graph_def`, not both")
        given = graph_def if graph is None else graph
        message = given.as_graph_def(add_shapes=True) if isinstance(given, Graph) else given
        if not hasattr(message, "node"):
            raise TypeError(f"add_graph takes a Graph or a GraphDef, not {given!r:.80}")
        self._add(global_step, graph_def=message.SerializeToString())

    def add_run_metadata(self, run_metadata: Any, tag: str, global_step: Any = None) -> None:
        """Add the times of a traced run, under a tag that has not been used."""
        if tag in self._run_tags:
            raise ValueError(f"the tag {tag!r} was already used for another run's metadata")
        tagged = {"tag": tag, "run_metadata": run_metadata.SerializeToString()}
        self._add(global_step, tagged_run_metadata=tagged)
        self._run_tags.add(tag)

    def flush(self) -> None:
        """Wait for an event that another thread is writing. Nothing is ever buffered."""
        with self._lock:
            pass

    def close(self) -> None:
        """Close the file."""
        with self._lock:
            if self._file is not None:
                self._file.close()
            self._file = None

    def reopen(self) -> None:
        """After `close`, go on in a new file."""
        with self._lock:
            if self._file is None:
                self._file = events.EventFile(self._logdir, self._suffix)

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _add_scalars(self, values: Mapping[str, Any], step: int) -> None:
        items = [{"tag": tag, "simple_value": float(value)} for tag, value in values.items()]
        self._add(step, summary={"value": items})

    def _mark_start(self, step: int) -> None:
        """Tell TensorBoard to drop what a killed run wrote from this step on."""
        self._add(step, session_log={"status": events.SESSION_START})

    def _add(self, step: Any, **content: Any) -> None:
        step = 0 if step is None else int(step)
        event = events.messages().Event(wall_time=time.time(), step=step, **content)
        with self._lock:
            if self._file is None:
                raise RuntimeError(f"the writer for {self._logdir} is closed; call `reopen` first")
            self._file.append(event)
