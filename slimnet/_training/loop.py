"""Slim's training loop: start or resume, step, and write checkpoints and summaries."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._formats.atomic import PathLike
from slimnet._formats.checkpoint_state import get_checkpoint_state
from slimnet._graph.graph import Graph
from slimnet._graph.scopes import get_default_graph, name_scope
from slimnet._ops import logic, sources
from slimnet._runtime.config import ConfigProto
from slimnet._runtime.session import Session
from slimnet._training import summaries
from slimnet._training.readiness import require_ready, uninitialized_names
from slimnet._training.saver import Saver
from slimnet._training.services import SummaryService, Timer
from slimnet._training.steps import BOOKKEEPING, StepFunction, train_step
from slimnet._training.summary_writer import FileWriter
from slimnet._training.train_op import DEFAULT, logger
from slimnet._variables.global_step import get_or_create_global_step
from slimnet._variables.variable import global_variables_initializer, local_variables_initializer


def train(
    train_op: Any,
    logdir: PathLike | None,
    train_step_fn: StepFunction = train_step,
    train_step_kwargs: Any = DEFAULT,
    log_every_n_steps: int = 1,
    graph: Graph | None = None,
    master: str = "",
    is_chief: bool = True,
    global_step: Any = None,
    number_of_steps: int | None = None,
    init_op: Any = DEFAULT,
    init_feed_dict: Any = None,
    local_init_op: Any = DEFAULT,
    init_fn: Callable[[Session], object] | None = None,
    ready_op: Any = DEFAULT,
    summary_op: Any = DEFAULT,
    save_summaries_secs: float = 600,
    summary_writer: Any = DEFAULT,
    startup_delay_steps: int = 0,
    saver: Saver | None = None,
    save_interval_secs: float = 600,
    sync_optimizer: None = None,
    session_config: ConfigProto | None = None,
    session_wrapper: Callable[[Session], Any] | None = None,
    trace_every_n_steps: int | None = None,
    ignore_live_threads: bool = False,
) -> Any:
    """Run training steps until the global step reaches a number, or an input runs out.

    Parameters
    ----------
    train_op : Tensor
        As from `create_train_op`.
    logdir : str, Path or None
        Gets the checkpoints ``model.ckpt-N``, the events and the traces. If it has a checkpoint,
        training resumes from that. None and ``""`` mean that no file is written.
    train_step_fn : callable
        Takes one step, with the arguments and results of `train_step`.
    train_step_kwargs : dict, optional
        Passed to `train_step_fn`, with the keys that `train_step` reads filled in.
    log_every_n_steps : int
        How often the loss goes to the logger ``"slimnet"``, at the level INFO. 0 means never.
    graph : Graph, optional
    master, is_chief, sync_optimizer
        Must keep their defaults: there are no parameter servers.
    global_step : Variable, optional
        The default is the graph's global step.
    number_of_steps : int, optional
        The value of the global step at which to stop. One step is taken in any case.
    init_op : Operation or None, optional
        Run with `init_feed_dict` unless training resumes. The default sets the global variables.
    init_feed_dict : dict, optional
    local_init_op : Operation or None, optional
        Run at every start. The default sets the local variables.
    init_fn : callable, optional
        Called with the session after `init_op`, unless training resumes.
    ready_op : Tensor or None, optional
        Lists what is not ready. The default lists the variables that have no value.
    summary_op : Tensor or None, optional
        The default merges all summaries.
    save_summaries_secs : float
        Summaries are written this often, and at the start and the end. 0 means never.
    summary_writer : FileWriter or None, optional
        The default writes to `logdir`.
    startup_delay_steps, ignore_live_threads
        Ignored: there are no other workers and no threads.
    saver : Saver, optional
    save_interval_secs : float
        A checkpoint is written this often, and at the start and the end. 0 means only at the end.
    session_config : ConfigProto, optional
    session_wrapper : callable, optional
        Takes the session and returns what `train_step_fn` gets in its place.
    trace_every_n_steps : int, optional
        How often a step is timed into ``tf_trace-N.json``, N being the global step after it.

    Returns
    -------
    object
        The loss of the last step, or None if there was none.

    Raises
    ------
    RuntimeError
        If a variable has no value after the start.

    Examples
    --------
    >>> x = sn.Variable(3.0)
    >>> train_op = sn.slim.learning.create_train_op(x * x, sn.train.GradientDescentOptimizer(0.25))
    >>> print(sn.slim.learning.train(train_op, None, number_of_steps=3))
    0.5625
    """
    folder = "" if logdir is None else os.fsdecode(logdir)
    if train_op is None:
        raise ValueError("train_op cannot be None.")
    if master or not is_chief or sync_optimizer is not None:
        raise ValueError(
            "parameter servers are not supported: leave out master, is_chief and sync_optimizer"
        )
    counts = {"number_of_steps": number_of_steps, "trace_every_n_steps": trace_every_n_steps}
    for name, count in counts.items():
        if count is not None and count <= 0:
            raise ValueError(f"`{name}` must be either None or a positive number.")
    outputs = {"summary_op": summary_op, "saver": saver, "trace_every_n_steps": trace_every_n_steps}
    for name, value in outputs.items():
        if not folder and value is not None and value is not DEFAULT:
            raise ValueError(f"Cannot provide {name} because logdir={logdir!r}")

    with ExitStack() as stack:
        stack.enter_context((graph or get_default_graph()).as_default())
        step = get_or_create_global_step() if global_step is None else global_step
        saver = (saver or Saver()) if folder else None
        session = stack.enter_context(Session(config=session_config))
        resumed_from = None if saver is None else _restore(session, saver, folder)
        if resumed_from is None:
            _run(session, init_op, global_variables_initializer, init_feed_dict)
            if init_fn is not None:
                init_fn(session)
        _run(session, local_init_op, local_variables_initializer)
        require_ready(_not_ready(session, ready_op), resumed_from)
        if resumed_from is not None:
            session._seek_streams(int(session.run(step)))

        timers = []
        if saver is not None:
            save_path = os.path.join(folder, "model.ckpt")
            saver._writer.resume(save_path)
            timers.append(Timer(save_interval_secs, partial(saver.save, session, save_path, step)))
            if save_interval_secs and resumed_from is None:
                timers[-1].call()
        if summary_writer is DEFAULT:
            summary_writer = stack.enter_context(FileWriter(folder)) if folder else None
        if summary_writer is not None:
            summary_writer._mark_start(int(session.run(step)))
            summary_writer.add_graph(session.graph, session.run(step))
            if save_summaries_secs:
                summary_op = summaries.merge_all() if summary_op is DEFAULT else summary_op
                service = SummaryService(session, summary_writer, summary_op, step)
                timers.append(Timer(save_summaries_secs, service.write))
                timers[-1].call()

        options = {} if train_step_kwargs in (DEFAULT, None) else train_step_kwargs
        defaults = _conditions(step, number_of_steps, log_every_n_steps, trace_every_n_steps)
        defaults |= {BOOKKEEPING: session, "summary_writer": summary_writer}
        defaults |= {"logdir": folder} if folder else {}
        # A step function may keep state in the caller's dict, so it gets that and not a copy.
        for key in defaults.keys() - options.keys():
            options[key] = defaults[key]
            stack.callback(options.pop, key, None)
        wrapped = session if session_wrapper is None else session_wrapper(session)
        return _take_steps(partial(train_step_fn, wrapped, train_op, step, options), timers)


def _restore(session: Session, saver: Saver, folder: str) -> str | None:
    state = get_checkpoint_state(folder)
    if state is None:
        return None
    prefix: str = state.model_checkpoint_path
    logger.info("Resuming from %s", prefix)
    saver.restore(session, prefix)
    return prefix


def _run(session: Session, op: Any, default: Callable[[], Any], feed_dict: Any = None) -> None:
    if op is not None:
        session.run(default() if op is DEFAULT else op, feed_dict)


def _not_ready(session: Session, ready_op: Any) -> list[str]:
    if ready_op is DEFAULT:
        return uninitialized_names(session)
    report = None if ready_op is None else session.run(ready_op)
    items = [] if report is None else np.ravel(report).tolist()
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _conditions(
    step: Any, last: int | None, log_every: int, trace_every: int | None
) -> dict[str, Any]:
    with name_scope("train_step"):
        # A count may be written as 1e5, which is a float.
        stop = sources.constant(False) if last is None else step >= int(np.ceil(last))
        periods = {"should_log": log_every, "should_trace": trace_every or 0}
        return {"should_stop": stop} | {
            key: logic.equal(step % int(every), 0) for key, every in periods.items() if every > 0
        }


def _take_steps(take_step: Callable[[], tuple[Any, Any]], timers: list[Timer]) -> Any:
    loss = None
    try:
        while True:
            loss, should_stop = take_step()
            if should_stop:
                break
            for timer in timers:
                timer.poll()
    except errors.OutOfRangeError as error:
        logger.info("Stopping, since an input has run out: %s", error)
    for timer in timers:
        timer.call()
    return loss
