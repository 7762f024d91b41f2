"""Evaluating a checkpoint, or each new one that a training run writes."""

from __future__ import annotations

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator, ValuesView
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from slimnet._base import errors
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint import CheckpointReader
from slimnet._formats.checkpoint_state import latest_checkpoint
from slimnet._runtime.config import ConfigProto
from slimnet._runtime.session import Session
from slimnet._training import summaries
from slimnet._training.readiness import require_ready, uninitialized_names
from slimnet._training.saver import Saver
from slimnet._training.summary_writer import FileWriter
from slimnet._training.train_op import DEFAULT, logger
from slimnet._variables.global_step import get_global_step
from slimnet._variables.variable import local_variables_initializer


@dataclass
class _Fetch:
    """Something to run, or None, with its feeds."""

    fetches: Any
    feed_dict: Any

    def run(self, session: Session) -> Any:
        # Code from Python 2 passes a dict's `values()` for a list.
        fetches = list(self.fetches) if isinstance(self.fetches, ValuesView) else self.fetches
        return None if fetches is None else session.run(fetches, self.feed_dict)


def evaluate_once(
    master: str,
    checkpoint_path: PathLike,
    logdir: PathLike | None,
    num_evals: int | None = 1,
    initial_op: Any = None,
    initial_op_feed_dict: Any = None,
    eval_op: Any = None,
    eval_op_feed_dict: Any = None,
    final_op: Any = None,
    final_op_feed_dict: Any = None,
    summary_op: Any = DEFAULT,
    summary_op_feed_dict: Any = None,
    variables_to_restore: Any = None,
    session_config: ConfigProto | None = None,
    hooks: None = None,
) -> Any:
    """Restore a checkpoint into the default graph, run `eval_op` repeatedly, then `final_op`.

    Parameters
    ----------
    master : str
        Must be empty.
    checkpoint_path : str or Path
    logdir : str, Path or None
        Gets the summaries, if there are any, at the checkpoint's global step.
    num_evals : int or None
        How often to run `eval_op`. An input that runs out ends the runs sooner; None waits for it.
    initial_op : optional
        Run before restoring, for variables that the checkpoint lacks.
    eval_op, final_op : optional
        Anything that `Session.run` can fetch.
    summary_op : Tensor or None, optional
        Run after the last `eval_op`. The default merges all summaries.
    initial_op_feed_dict, eval_op_feed_dict, final_op_feed_dict, summary_op_feed_dict : dict
    variables_to_restore : list or dict, optional
        As for `Saver`.
    session_config : ConfigProto, optional
    hooks
        Not supported.

    Returns
    -------
    object
        The value of `final_op`.

    Examples
    --------
    >>> import tempfile
    >>> x = sn.Variable([1.0, 2.0])
    >>> mean, update = sn.slim.metrics.streaming_mean(x)
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     x.load([5.0, 7.0])
    ...     path = sn.train.Saver().save(session, f"{folder}/model")
    ...     print(sn.slim.evaluation.evaluate_once("", path, None, eval_op=update, final_op=mean))
    6.0
    """
    if hooks:
        raise ValueError("hooks are not supported; use eval_op, final_op and summary_op")
    summary_op = summaries.merge_all() if summary_op is DEFAULT else summary_op
    if summary_op is not None and not logdir:
        raise ValueError("the summaries need a logdir; give one, or pass summary_op=None")
    with Session(master, config=session_config) as session:
        _Fetch(initial_op, initial_op_feed_dict).run(session)
        Saver(variables_to_restore, allow_empty=True).restore(session, checkpoint_path)
        step = _global_step_of(session, checkpoint_path)
        session.run(local_variables_initializer())
        require_ready(uninitialized_names(session), os.fsdecode(checkpoint_path))
        if eval_op is not None:
            evaluation = _Fetch(eval_op, eval_op_feed_dict)
            with suppress(errors.OutOfRangeError):
                for _ in itertools.count() if num_evals is None else range(math.ceil(num_evals)):
                    evaluation.run(session)
        if logdir and summary_op is not None:
            with FileWriter(logdir) as writer:
                writer.add_summary(session.run(summary_op, summary_op_feed_dict), step)
        return _Fetch(final_op, final_op_feed_dict).run(session)


def _global_step_of(session: Session, checkpoint_path: PathLike) -> int:
    """Return the checkpoint's step, whether or not the graph has one and it was restored."""
    variable = get_global_step()
    if variable is not None and session._has_value(variable.op.name):
        return int(session.run(variable))
    reader = CheckpointReader(checkpoint_path)
    name = "global_step" if variable is None else variable.op.name
    if not reader.has_tensor(name):
        return 0
    step = int(reader.get_tensor(name))
    if variable is not None:
        variable.load(step, session)
    return step


def wait_for_new_checkpoint(
    checkpoint_dir: PathLike,
    last_checkpoint: str | None = None,
    seconds_to_sleep: float = 1,
    timeout: float | None = None,
) -> str | None:
    """Wait until a folder's newest checkpoint is another than `last_checkpoint`.

    Parameters
    ----------
    checkpoint_dir : str or Path
    last_checkpoint : str, optional
    seconds_to_sleep : float
        The time between two looks.
    timeout : float, optional
        The most seconds to wait.

    Returns
    -------
    str or None
        The checkpoint, or None if none came in time.

    Examples
    --------
    >>> print(sn.slim.evaluation.wait_for_new_checkpoint("nowhere", timeout=0))
    None
    """
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while (newest := latest_checkpoint(checkpoint_dir)) in (None, last_checkpoint):
        if time.monotonic() + seconds_to_sleep > deadline:
            return None
        time.sleep(seconds_to_sleep)
    return newest


def checkpoints_iterator(
    checkpoint_dir: PathLike,
    min_interval_secs: float = 0,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
) -> Iterator[str]:
    """Yield a folder's newest checkpoint whenever there is a new one.

    Parameters
    ----------
    checkpoint_dir : str or Path
    min_interval_secs : float
        The least time from one checkpoint to the next.
    timeout : float, optional
        End after waiting so many seconds in vain.
    timeout_fn : callable, optional
        Called after such a wait; the iteration ends only if it returns true.

    Yields
    ------
    str

    Examples
    --------
    >>> list(sn.slim.evaluation.checkpoints_iterator("nowhere", timeout=0))
    []
    """
    last = None
    while True:
        newest = wait_for_new_checkpoint(checkpoint_dir, last, timeout=timeout)
        if newest is not None:
            last, due = newest, time.monotonic() + min_interval_secs
            yield newest
            time.sleep(max(due - time.monotonic(), 0))
        elif timeout_fn is None or timeout_fn():
            return


def evaluation_loop(
    master: str,
    checkpoint_dir: PathLike,
    logdir: PathLike | None,
    num_evals: int | None = 1,
    initial_op: Any = None,
    initial_op_feed_dict: Any = None,
    init_fn: Any = None,
    eval_op: Any = None,
    eval_op_feed_dict: Any = None,
    final_op: Any = None,
    final_op_feed_dict: Any = None,
    summary_op: Any = DEFAULT,
    summary_op_feed_dict: Any = None,
    variables_to_restore: Any = None,
    eval_interval_secs: float = 60,
    max_number_of_evaluations: int | None = None,
    session_config: ConfigProto | None = None,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
    hooks: None = None,
    **options: Any,
) -> Any:
    """Call `evaluate_once` on each new checkpoint of a folder.

    Parameters
    ----------
    master, logdir, num_evals, initial_op, eval_op, final_op, summary_op, ...
        As for `evaluate_once`.
    init_fn
        Ignored: Slim too calls it only where there is no checkpoint, and so never.
    checkpoint_dir, eval_interval_secs, timeout, timeout_fn
        As for `checkpoints_iterator`.
    max_number_of_evaluations : int, optional

    Returns
    -------
    object
        The last value of ``final_op``, or None.

    Examples
    --------
    >>> print(sn.slim.evaluation.evaluation_loop("", "nowhere", None, timeout=0))
    None
    """
    summary_op = summaries.merge_all() if summary_op is DEFAULT else summary_op
    result = None
    paths = checkpoints_iterator(checkpoint_dir, eval_interval_secs, timeout, timeout_fn)
    for path in itertools.islice(paths, max_number_of_evaluations):
        logger.info("Evaluating %s", path)
        result = evaluate_once(
            master, path, logdir, num_evals, initial_op, initial_op_feed_dict, eval_op,
            eval_op_feed_dict, final_op, final_op_feed_dict, summary_op, summary_op_feed_dict,
            variables_to_restore, session_config, hooks, **options,
        )  # fmt: skip
    return result
