"""TensorBoard's event files, and the summaries in them."""

from __future__ import annotations

import os
import struct
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from slimnet._base import errors
from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_MESSAGE_BYTES
from slimnet._formats.atomic import PathLike
from slimnet._formats.crc import masked_crc
from slimnet._formats.protobuf import message_classes

SESSION_START = 1
_HEADER, _CRC = struct.Struct("<8sI"), struct.Struct("<I")
_MESSAGES = {
    "HistogramProto": """
        double min = 1; double max = 2; double num = 3; double sum = 4; double sum_squares = 5;
        repeated double bucket_limit = 6; repeated double bucket = 7""",
    "Value": "string tag = 1; oneof float simple_value = 2; oneof HistogramProto histo = 5",
    "Summary": "repeated Value value = 1",
    "SessionLog": "int32 status = 1",
    "TaggedRunMetadata": "string tag = 1; bytes run_metadata = 2",
    "Event": """
        double wall_time = 1; int64 step = 2; oneof string file_version = 3;
        oneof bytes graph_def = 4; oneof Summary summary = 5; oneof SessionLog session_log = 7;
        oneof TaggedRunMetadata tagged_run_metadata = 8""",
    "NodeExecStats": """
        string node_name = 1; int64 all_start_micros = 2; int64 op_end_rel_micros = 4;
        int64 all_end_rel_micros = 5; string timeline_label = 8; int64 all_start_nanos = 13;
        int64 op_end_rel_nanos = 15; int64 all_end_rel_nanos = 16""",
    "DeviceStepStats": "string device = 1; repeated NodeExecStats node_stats = 2",
    "StepStats": "repeated DeviceStepStats dev_stats = 1",
    "RunMetadata": "StepStats step_stats = 1",
}


@cache
def messages() -> SimpleNamespace:
    """Return the message classes, loading protobuf at the first call."""
    classes = message_classes("slimnet.events", _MESSAGES)
    classes.Summary.Value = classes.Value
    return classes


def parse_summary(serialized: bytes) -> Any:
    """Return a Summary message; raise ValueError if the bytes are something else."""
    from google.protobuf.message import DecodeError

    try:
        return messages().Summary.FromString(serialized)
    except DecodeError:
        raise ValueError(f"{serialized!r:.60} is not a serialized summary") from None


@cache
def _bucket_limits() -> Array:
    """Return TensorFlow's buckets: a tenth wider each, from 1e-12 to 1e20, on both sides of 0."""
    positive = [1e-12]
    while positive[-1] * 1.1 < 1e20:
        positive.append(positive[-1] * 1.1)
    positive.append(sys.float_info.max)
    return np.concatenate([-np.flip(positive), [0.0], positive])


def histogram_of(values: Array) -> Any:
    """Return the HistogramProto of some finite numbers."""
    flat, limits = values.astype(np.float64).ravel(), _bucket_limits()
    counts = np.bincount(np.searchsorted(limits[:-1], flat, "right"), minlength=len(limits))
    # A run of empty buckets is stored as its last one.
    is_kept = (counts > 0) | np.append(counts[1:] > 0, True)
    return messages().HistogramProto(
        min=flat.min(initial=limits[-1]),
        max=flat.max(initial=limits[0]),
        num=flat.size,
        sum=flat.sum(),
        sum_squares=np.square(flat).sum(),
        bucket_limit=limits[is_kept].tolist(),
        bucket=counts[is_kept].tolist(),
    )


class EventFile:
    """A new event file in a folder. Each event reaches the system at once, whole or not at all."""

    def __init__(self, folder: str, suffix: str = "") -> None:
        os.makedirs(folder, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        name = f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}{suffix}"
        self.path = os.path.join(folder, name)
        self._file = open(self.path, "xb", buffering=0)  # noqa: SIM115
        self.append(messages().Event(wall_time=time.time(), file_version="brain.Event:2"))

    def append(self, event: Any) -> None:
        """Add an Event message."""
        data = event.SerializeToString()
        length = struct.pack("<Q", len(data))
        record = _HEADER.pack(length, masked_crc([length])) + data + _CRC.pack(masked_crc([data]))
        start, unwritten = self._file.tell(), memoryview(record)
        try:
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
        except OSError as error:
            # Half a record would hide every later one from readers.
            with suppress(OSError):
                self._file.truncate(self._file.seek(start))
            raise OSError(error.errno, error.strerror, self.path) from None

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def summary_iterator(path: PathLike) -> Iterator[Any]:
    """Read the events of an event file.

    Parameters
    ----------
    path : str or Path

    Yields
    ------
    object
        An Event message, with ``step``, ``wall_time`` and ``summary``.

    Raises
    ------
    errors.DataLossError
        On reaching a record that is cut short or altered.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sn.summary.FileWriter(folder).close()
    ...     (path,) = pathlib.Path(folder).iterdir()
    ...     [event.file_version for event in sn.train.summary_iterator(path)]
    ['brain.Event:2']
    """
    from google.protobuf.message import DecodeError

    with open(path, "rb") as file:
        while file.peek(1):
            start = file.tell()
            try:
                event = messages().Event.FromString(_read_record(file))
            except (ValueError, struct.error, DecodeError):
                message = f"the event file {path} is cut short or altered at byte {start}"
                raise errors.DataLossError(None, None, message) from None
            yield event


def _read_record(file: Any) -> bytes:
    length, crc = _HEADER.unpack(file.read(_HEADER.size))
    size = int.from_bytes(length, "little")
    n_left = os.fstat(file.fileno()).st_size - file.tell()
    if masked_crc([length]) != crc or size > min(n_left, MAX_MESSAGE_BYTES):
        raise ValueError("the length is wrong")
    data: bytes = file.read(size)
    if (masked_crc([data]),) != _CRC.unpack(file.read(_CRC.size)):
        raise ValueError("the checksum does not match")
    return data
