"""What the training loop does at each step: the default, and the alternation that a GAN needs."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from slimnet._formats.atomic import atomic_write
from slimnet._runtime.tracing import RunMetadata, RunOptions, Timeline
from slimnet._training.train_op import logger

StepFunction = Callable[[Any, Any, Any, dict[str, Any]], tuple[Any, Any]]

BOOKKEEPING = "bookkeeping_session"
"""Under this key, the session without its wrapper, which then sees only the training steps."""


def global_step(sess: Any, global_step_tensor: Any) -> int:
    """Return the value of the global step in a session.

    Parameters
    ----------
    sess : Session
    global_step_tensor : Variable or Tensor

    Returns
    -------
    int

    Examples
    --------
    >>> step = sn.train.create_global_step()
    >>> with sn.Session() as session:
    ...     session.run(step.initializer)
    ...     sn.train.global_step(session, step)
    0
    """
    return int(sess.run(global_step_tensor))


def train_step(
    sess: Any, train_op: Any, global_step: Any, train_step_kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """Run one step; log and trace it if that is due.

    Parameters
    ----------
    sess : Session
    train_op : Tensor
    global_step : Variable
    train_step_kwargs : dict
        May hold the boolean tensors ``"should_stop"`` and ``"should_log"``, which are computed
        after the step, and ``"should_trace"``, computed before it. A trace goes to ``"logdir"``,
        and to ``"summary_writer"`` if there is one.

    Returns
    -------
    loss : object
        The value of `train_op`.
    should_stop : bool

    Examples
    --------
    >>> x = sn.Variable(3.0)
    >>> train_op = sn.slim.learning.create_train_op(x * x, sn.train.GradientDescentOptimizer(0.25))
    >>> with sn.Session() as session:
    ...     session.run(sn.global_variables_initializer())
    ...     print(*sn.slim.learning.train_step(session, train_op, sn.train.get_global_step(), {}))
    9.0 False
    """
    options = train_step_kwargs
    direct = options.get(BOOKKEEPING, sess)
    if "should_trace" in options and "logdir" not in options:
        raise ValueError("logdir must be present in train_step_kwargs when should_trace is present")
    start = time.perf_counter()
    if "should_trace" in options and direct.run(options["should_trace"]):
        full_trace, metadata = RunOptions(trace_level=RunOptions.FULL_TRACE), RunMetadata()
        loss = sess.run(train_op, options=full_trace, run_metadata=metadata)
        _write_trace(metadata, int(direct.run(global_step)), options)
    else:
        loss = sess.run(train_op)
    may_log = "should_log" in options and logger.isEnabledFor(logging.INFO)
    if may_log and direct.run(options["should_log"]):
        seconds, step = time.perf_counter() - start, direct.run(global_step)
        shown = f"{loss:.4f}" if isinstance(loss, np.floating) else loss
        logger.info("global step %d: loss = %s (%.3f sec/step)", step, shown, seconds)
    return loss, "should_stop" in options and direct.run(options["should_stop"])


def _write_trace(metadata: RunMetadata, step: int, options: dict[str, Any]) -> None:
    with atomic_write(os.path.join(options["logdir"], f"tf_trace-{step}.json"), sync=False) as file:
        file.write(Timeline(metadata.step_stats).generate_chrome_trace_format().encode())
    if options.get("summary_writer") is not None:
        options["summary_writer"].add_run_metadata(metadata, f"run_metadata-{step}", step)


class GANTrainOps(NamedTuple):
    """The ops that train a generative adversarial network.

    Examples
    --------
    >>> count = sn.train.create_global_step().assign_add(1)
    >>> sn.slim.learning.GANTrainOps(sn.no_op("g"), sn.no_op("d"), count).generator_train_op.name
    'g'
    """

    generator_train_op: Any
    discriminator_train_op: Any
    global_step_inc_op: Any


class GANTrainSteps(NamedTuple):
    """How many times each network of a GAN is trained in one global step.

    Examples
    --------
    >>> sn.slim.learning.GANTrainSteps(1, 5).discriminator_train_steps
    5
    """

    generator_train_steps: int
    discriminator_train_steps: int


_ONE_EACH = GANTrainSteps(1, 1)


def get_sequential_train_steps(train_steps: GANTrainSteps = _ONE_EACH) -> StepFunction:
    """Return a ``train_step_fn`` that trains the generator and then the discriminator.

    It takes `GANTrainOps` for the ``train_op``, and gives the sum of all its runs' losses. A trace
    shows the first of those runs.

    Parameters
    ----------
    train_steps : GANTrainSteps

    Returns
    -------
    callable

    Examples
    --------
    >>> learning, step = sn.slim.learning, sn.train.create_global_step()
    >>> ops = learning.GANTrainOps(sn.constant(1.0), sn.constant(10.0), step.assign_add(1))
    >>> alternate = learning.get_sequential_train_steps(learning.GANTrainSteps(2, 3))
    >>> print(learning.train(ops, None, alternate, number_of_steps=1))
    32.0
    """
    if min(train_steps) < 0:
        raise ValueError(f"the numbers of steps cannot be negative: {train_steps}")

    def sequential_train_steps(
        sess: Any, train_ops: GANTrainOps, global_step: Any, train_step_kwargs: dict[str, Any]
    ) -> tuple[Any, Any]:
        return train_step(
            _Alternation(sess, train_steps),
            train_ops,
            global_step,
            {BOOKKEEPING: sess} | train_step_kwargs,
        )

    return sequential_train_steps


class _Alternation(NamedTuple):
    """Runs `GANTrainOps` as a session runs one train op."""

    session: Any
    counts: GANTrainSteps

    def run(self, ops: GANTrainOps, **tracing: Any) -> Any:
        total = 0
        for op, count in zip(ops[:2], self.counts, strict=True):
            for _ in range(count):
                total += self.session.run(op, **tracing)
                tracing = {}
        self.session.run(ops.global_step_inc_op)
        return total
