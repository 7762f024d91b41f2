"""The errors that running a graph can raise, with TensorFlow's names and codes."""

from __future__ import annotations

from typing import Any


class OpError(Exception):
    """Base of the errors raised while a graph runs.

    Parameters
    ----------
    node_def : object or None
        Kept as given; slimnet passes None.
    op : Operation or None
        The op that failed, if there is one.
    message : str
        What went wrong.
    error_code : int, optional
        The default is that of the class.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [2], name="x")
    >>> try:
    ...     sn.Session().run(x + 1)
    ... except sn.errors.OpError as error:
    ...     print(type(error).__name__, error.op.name)
    InvalidArgumentError x
    """

    error_code = 2

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int | None = None) -> None:
        super().__init__(message)
        self.error_code = self.error_code if error_code is None else error_code
        self.node_def = node_def
        self.op = op
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        # The op would drag its whole graph into another process.
        return type(self), (None, None, self.message, self.error_code)


class InvalidArgumentError(OpError):
    """An op got a value or a shape that it cannot work on, or a feed is missing.

    Examples
    --------
    >>> sn.errors.InvalidArgumentError(None, None, "the cause").error_code
    3
    """

    error_code = 3


class NotFoundError(OpError):
    """A file, or a key in it, does not exist.

    Examples
    --------
    >>> sn.errors.NotFoundError(None, None, "the cause").error_code
    5
    """

    error_code = 5


class ResourceExhaustedError(OpError):
    """There is not enough memory, or room on a disk.

    Examples
    --------
    >>> sn.errors.ResourceExhaustedError(None, None, "the cause").error_code
    8
    """

    error_code = 8


class FailedPreconditionError(OpError):
    """The state is not ready for the op: usually a variable is uninitialized.

    Examples
    --------
    >>> sn.errors.FailedPreconditionError(None, None, "the cause").error_code
    9
    """

    error_code = 9


class OutOfRangeError(OpError):
    """An input has run out.

    Examples
    --------
    >>> sn.errors.OutOfRangeError(None, None, "the cause").error_code
    11
    """

    error_code = 11


class UnimplementedError(OpError):
    """The op is valid in TensorFlow, but outside what slimnet does.

    Examples
    --------
    >>> sn.errors.UnimplementedError(None, None, "the cause").error_code
    12
    """

    error_code = 12


class DataLossError(OpError):
    """Stored data is cut short or altered.

    Examples
    --------
    >>> sn.errors.DataLossError(None, None, "the cause").error_code
    15
    """

    error_code = 15
