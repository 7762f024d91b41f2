"""Disjoint sets of elements, with path halving and union by size. A set can be pinned."""

import numpy as np

FREE = np.iinfo(np.intp).max
cdef Py_ssize_t UNPINNED = FREE


cdef class UnionFind:
    """Elements are numbered from 0. A pinned set keeps the least reason that it was given."""

    cdef Py_ssize_t[::1] parents, sizes, reasons
    cdef Py_ssize_t n_elements

    def __init__(self):
        self.parents, self.sizes, self.reasons = np.empty((3, 1024), np.intp)

    def __len__(self):
        return self.n_elements

    cdef inline Py_ssize_t find(self, Py_ssize_t element) noexcept:
        while self.parents[element] != element:
            self.parents[element] = self.parents[self.parents[element]]
            element = self.parents[element]
        return element

    cdef inline void merge(self, Py_ssize_t first, Py_ssize_t second) noexcept:
        first, second = self.find(first), self.find(second)
        if first == second:
            return
        if self.sizes[first] < self.sizes[second]:
            first, second = second, first
        self.parents[second] = first
        self.sizes[first] += self.sizes[second]
        self.reasons[first] = min(self.reasons[first], self.reasons[second])

    cdef inline int check(self, Py_ssize_t start, Py_ssize_t count) except -1:
        if start < 0 or count < 0 or count > self.n_elements - start:
            raise IndexError(f"{count} elements from {start} are not among the {self.n_elements}")
        return 0

    def add(self, Py_ssize_t count):
        """Add elements, each in a set of its own, and return the first."""
        cdef Py_ssize_t start = self.n_elements, element
        if count < 0:
            raise ValueError(f"cannot add {count} elements")
        if count > self.parents.shape[0] - start:
            grown = np.empty((3, 2 * (<object>start + count)), np.intp)
            grown[0, :start] = self.parents[:start]
            grown[1, :start] = self.sizes[:start]
            grown[2, :start] = self.reasons[:start]
            self.parents, self.sizes, self.reasons = grown
        for element in range(start, start + count):
            self.parents[element] = element
            self.sizes[element] = 1
            self.reasons[element] = UNPINNED
        self.n_elements += count
        return start

    def root(self, Py_ssize_t element):
        """Return the element that stands for an element's set."""
        self.check(element, 1)
        return self.find(element)

    def tie(self, const Py_ssize_t[:] first, const Py_ssize_t[:] second):
        """Merge the sets of two arrays of elements, pair by pair."""
        cdef Py_ssize_t index
        if first.shape[0] != second.shape[0]:
            raise ValueError(f"cannot pair {first.shape[0]} elements with {second.shape[0]}")
        for index in range(first.shape[0]):
            self.check(first[index], 1)
            self.check(second[index], 1)
            self.merge(first[index], second[index])

    def tie_ranges(self, Py_ssize_t first, Py_ssize_t second, Py_ssize_t count):
        """Merge the sets of two runs of `count` elements, pair by pair."""
        cdef Py_ssize_t index
        self.check(first, count)
        self.check(second, count)
        for index in range(count):
            self.merge(first + index, second + index)

    def pin(self, Py_ssize_t start, Py_ssize_t count, Py_ssize_t reason):
        """Pin the sets of a run of elements."""
        cdef Py_ssize_t element, root
        self.check(start, count)
        for element in range(start, start + count):
            root = self.find(element)
            self.reasons[root] = min(self.reasons[root], reason)

    def all_pinned(self, Py_ssize_t start, Py_ssize_t count):
        """Tell whether every element of a run is in a pinned set."""
        cdef Py_ssize_t element
        self.check(start, count)
        for element in range(start, start + count):
            if self.reasons[self.find(element)] == UNPINNED:
                return False
        return True

    def resolve(self):
        """Return for each element the root of its set, and that set's reason or `FREE`."""
        result = np.empty((2, self.n_elements), np.intp)
        cdef Py_ssize_t[:, ::1] view = result
        cdef Py_ssize_t element
        for element in range(self.n_elements):
            view[0, element] = self.find(element)
            view[1, element] = self.reasons[view[0, element]]
        return result[0], result[1]
