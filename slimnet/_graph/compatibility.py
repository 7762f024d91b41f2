"""Switches that TensorFlow 1 programs throw at their start, and that change nothing here."""

from __future__ import annotations


def disable_eager_execution() -> None:
    """Do nothing: ops are always added to a graph.

    Examples
    --------
    >>> sn.disable_eager_execution()
    """


def disable_v2_behavior() -> None:
    """Do nothing: the behaviour is always that of TensorFlow 1.

    Examples
    --------
    >>> sn.disable_v2_behavior()
    """
