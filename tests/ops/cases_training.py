"""Rows for the ops that serve the training loop."""

import struct

import numpy as np

import slimnet as sn
from slimnet._ops.epochs import CheckInRange
from slimnet._ops.summaries import HistogramSummary, MergeSummary, ScalarSummary
from slimnet._ops.trigonometry import Cos, Sin
from tests.ops.table import Case


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def scalar_bytes(tag, value):
    return field(1, field(1, tag) + b"\x15" + struct.pack("<f", value))


def histogram_bytes(value):
    """The summary of one number beyond 1e20, which falls in the last bucket."""
    below, last = 9.920775621859783e19, np.finfo(float).max
    facts = [value, value, 1, value, value * value]
    histogram = b"".join(struct.pack("<Bd", 8 * at + 9, fact) for at, fact in enumerate(facts))
    histogram += field(6, struct.pack("<2d", below, last)) + field(7, struct.pack("<2d", 0, 1))
    return field(1, field(1, b"h") + field(5, histogram))


def checked(x):
    with sn.control_dependencies([CheckInRange.create(sn.reduce_all(x > 0), message="the end")]):
        return sn.identity(x)


CASES = [
    Case("Sin", Sin.apply, np.sin, lambda d, n, c: [d.distinct(n, c)]),
    Case("Cos", Cos.apply, np.cos, lambda d, n, c: [d.distinct(n, c)]),
    Case("CheckInRange", checked, lambda x: x, lambda d, n, c: [d.positive(n, 2)]),
    Case(
        "ScalarSummary MergeSummary",
        lambda x, y: MergeSummary.apply(ScalarSummary.apply("a", x), ScalarSummary.apply("b", y)),
        lambda x, y: scalar_bytes(b"a", x) + scalar_bytes(b"b", y),
        lambda d, n, c: [d.normal(), d.normal()],
        order=0,
    ),
    Case(
        "HistogramSummary",
        lambda x: HistogramSummary.apply("h", x),
        lambda x: histogram_bytes(x.item()),
        lambda d, n, c: [d.exactly([1e25])],
        order=0,
    ),
]
