"""Chooses the instruction set, and hands out its tables of vector functions."""

import os


cdef extern from "simd/simd.h":
    const sn_simd* sn_find_simd(const char* name, int itemsize)
    int sn_splits_wide_vectors()


MAPS = {name: number for number, name in enumerate(SN_MAP_NAMES.decode().split())}
WINOGRAD_KINDS = {
    "3x3": SN_3_BY_3, "5x5": SN_5_BY_5, "1x5": SN_1_BY_5, "3x3/2": SN_STRIDED_3_BY_3
}


cdef class Table:
    """The vector functions of one instruction set, for one element type."""

    def __init__(self, str name, int itemsize):
        self.simd = sn_find_simd(name.encode(), itemsize)
        if self.simd == NULL:
            raise ValueError(f"this CPU has no {name} functions for {itemsize}-byte numbers")
        self.name, self.lanes, self.tile_rows = name, self.simd.lanes, self.simd.tile_rows
        self.tile_vectors = self.simd.tile_vectors
        self.depthwise_vectors = self.simd.depthwise_vectors
        self.depthwise_taps = self.simd.depthwise_taps
        # Half a vector takes more than half the time, since it is as much to decode and to address.
        costs = {"avx512": 2, "avx512_narrow": 1.25} if SPLITS_WIDE_VECTORS else {}
        self.vector_cost = costs.get(name, 1)

    cdef const sn_simd* functions(self, int itemsize) except NULL:
        """Return the functions, to a kernel whose floats are of this size."""
        if itemsize != self.simd.itemsize:
            raise TypeError(f"{itemsize}-byte floats were given the functions of another type")
        return self.simd

    def cost(self, Py_ssize_t width):
        """Return the relative time of one operation on `width` elements."""
        return (width + self.lanes - 1) // self.lanes * self.vector_cost


# Asked once, since a virtual machine takes microseconds to answer.
cdef bint SPLITS_WIDE_VECTORS = sn_splits_wide_vectors()
cdef list tables = []


def available():
    """Return the names of the instruction sets that this CPU has, the best first."""
    names = "avx512", "avx2", "neon", "baseline"
    return [name for name in names if sn_find_simd(name.encode(), 4) != NULL]


def select(name):
    """Use an instruction set for the plans that are made from now on."""
    if name not in available():
        raise ValueError(
            f"SLIMNET_ISA must be one of {', '.join(available())} on this CPU, not {name!r}"
        )
    tables[:] = [Table(name, 4), Table(name, 8)]
    if name == "avx512":
        tables.append(Table("avx512_narrow", 4))


def selected():
    """Return the name of the instruction set in use."""
    return tables[0].name


def tables_for(int itemsize):
    """Return the tables for an element size, those with the widest vectors first."""
    return [table for table in tables if (<Table>table).simd.itemsize == itemsize]


def table(int itemsize, width=None):
    """Return the table for an element size. Given a layer's width, the one that wastes least."""
    if itemsize != 4 and itemsize != 8:
        raise TypeError(f"there are no vector functions for {itemsize}-byte floats")
    if width is None:
        return tables[itemsize == 8]
    # At equal cost, fewer instructions are better, and then narrower ones.
    return min(tables_for(itemsize), key=lambda t: (t.cost(width), -(-width // t.lanes), t.lanes))


select(os.environ.get("SLIMNET_ISA", "").lower() or available()[0])
