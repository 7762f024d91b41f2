"""Typed memoryviews of vectors that a kernel keeps, to index them as it runs.

An attribute cannot have a fused type, so each class has a view of every type, and one is set.
"""

cimport cython

ctypedef fused item:
    float
    double
    int32_t
    int64_t
    uint8_t
    uint16_t


@cython.final
cdef class Source:
    """A vector to read."""


@cython.final
cdef class Target:
    """A vector to write."""


def source(const item[::1] view not None):
    """Keep a view to read."""
    cdef Source kept = Source()
    kept.address = <const char*>&view[0]
    if item is float:
        kept.kind, kept.float32 = FLOAT32, view
    elif item is double:
        kept.kind, kept.float64 = FLOAT64, view
    elif item is int32_t:
        kept.kind, kept.int32 = INT32, view
    elif item is int64_t:
        kept.kind, kept.int64 = INT64, view
    elif item is uint8_t:
        kept.kind, kept.uint8 = UINT8, view
    else:
        kept.kind, kept.uint16 = UINT16, view
    return kept


def target(item[::1] view not None):
    """Keep a view to write."""
    cdef Target kept = Target()
    kept.address = <char*>&view[0]
    if item is float:
        kept.kind, kept.float32 = FLOAT32, view
    elif item is double:
        kept.kind, kept.float64 = FLOAT64, view
    elif item is int32_t:
        kept.kind, kept.int32 = INT32, view
    elif item is int64_t:
        kept.kind, kept.int64 = INT64, view
    elif item is uint8_t:
        kept.kind, kept.uint8 = UINT8, view
    else:
        kept.kind, kept.uint16 = UINT16, view
    return kept
