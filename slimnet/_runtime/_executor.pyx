"""The path of a warm run: recognize the request, copy the feeds in, run, copy the results out."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from slimnet._cpu.loop cimport Step, StepList

import numpy as np

cnp.import_array()

# How many feed shapes each list of fetches is remembered with, and how many such lists.
cdef Py_ssize_t CALLS_PER_FETCH = 4
cdef Py_ssize_t MAX_FETCH_LISTS = 256
cdef Py_ssize_t LEAST_BYTES_PER_THREAD = 16384


cdef class Rows:
    """Feeds ``array[indices]`` without making that array first."""

    cdef readonly cnp.ndarray array
    cdef readonly cnp.ndarray indices

    def __init__(self, array, indices):
        self.array = array
        self.indices = np.ascontiguousarray(indices, np.intp)

    @property
    def shape(self):
        return (len(self.indices), *(<object>self.array).shape[1:])

    cdef bint fits(self, cnp.ndarray buffer) noexcept:
        cdef size_t n_bytes = (buffer.ndim - 1) * sizeof(cnp.npy_intp)
        return (
            buffer.ndim == self.array.ndim > 0
            and buffer.shape[0] == cnp.PyArray_SIZE(self.indices)
            and not memcmp(buffer.shape + 1, self.array.shape + 1, n_bytes)
        )

    cdef int copy_to(self, Intake intake, cnp.ndarray buffer) except -1:
        cdef cnp.npy_intp* indices = <cnp.npy_intp*>self.indices.data
        cdef Py_ssize_t row
        if not is_plain(self.array, buffer):
            return cnp.PyArray_CopyInto(buffer, self.array[self.indices])
        for row in range(buffer.shape[0]):
            if not 0 <= indices[row] < self.array.shape[0]:
                raise IndexError(f"row {indices[row]} is not in an array of {self.array.shape[0]}")
        intake.copy(buffer, self.array.data, indices)
        return 0


cdef class Intake(Step):
    """Copies a feed into its buffer. Each thread writes the examples that it will read.

    To write a line that another core has read takes many times longer than the copy itself.
    """

    cdef char* out
    cdef const char* source
    cdef const cnp.npy_intp* indices
    cdef Py_ssize_t n_rows, row_bytes
    cdef int most_threads

    def __init__(self, int most_threads):
        self.most_threads = most_threads

    cdef void copy(self, cnp.ndarray buffer, const char* source, const cnp.npy_intp* indices):
        """Fill a buffer with these rows of the source; with its first ones if that is NULL."""
        cdef Py_ssize_t nbytes = cnp.PyArray_NBYTES(buffer)
        self.threads = max(min(self.most_threads, nbytes // LEAST_BYTES_PER_THREAD), 1)
        if nbytes == 0 or (self.threads == 1 and indices == NULL):
            memcpy(buffer.data, source, nbytes)
            return
        self.out, self.source, self.indices = buffer.data, source, indices
        self.n_rows, self.row_bytes = buffer.shape[0], nbytes // buffer.shape[0]
        self.spread(0, self.threads)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t first = self.n_rows * task // self.threads, size = self.row_bytes, row
        cdef Py_ssize_t end = self.n_rows * (task + 1) // self.threads
        if self.indices == NULL:
            memcpy(self.out + first * size, self.source + first * size, (end - first) * size)
            return
        for row in range(first, end):
            memcpy(self.out + row * size, self.source + self.indices[row] * size, size)


cdef inline bint is_plain(cnp.ndarray array, cnp.ndarray buffer) noexcept:
    """Tell whether copying bytes from `array` gives `buffer` the same values."""
    return (
        cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(buffer) != cnp.NPY_OBJECT
        and cnp.PyArray_IS_C_CONTIGUOUS(array)
        and cnp.PyArray_ISNOTSWAPPED(array)
    )


cdef object owned_copy(cnp.ndarray array):
    """Return a copy for the caller to keep, or a scalar if there are no axes."""
    cdef cnp.ndarray copy
    if array.ndim == 0:
        return cnp.PyArray_ToScalar(array.data, array)
    if cnp.PyArray_TYPE(array) == cnp.NPY_OBJECT:
        return array.copy()
    copy = cnp.PyArray_EMPTY(array.ndim, array.shape, cnp.PyArray_TYPE(array), 0)
    memcpy(copy.data, array.data, cnp.PyArray_NBYTES(array))
    return copy


cdef class Executable:
    """A plan's steps, the arrays through which values enter and leave, and variables' versions."""

    cdef readonly StepList prologue, body, commit
    cdef Intake intake
    cdef list feeds, fetches, watched, written
    cdef int64_t versions_seen

    def __init__(self, prologue, body, commit, *, scratch, feeds, fetches, watched, written):
        self.prologue = StepList(prologue, scratch)
        self.body = StepList(body, scratch)
        self.commit = StepList(commit, scratch)
        self.body.heeds_signals = True
        self.intake = Intake(max([step.threads for step in body], default=1))
        self.feeds, self.fetches, self.watched, self.written = feeds, fetches, watched, written
        self.versions_seen = -1

    cpdef list execute(self, list values, bint commits):
        """Run on values of the feeds' shapes, and return the fetches."""
        cdef cnp.ndarray buffer, version
        cdef Py_ssize_t index
        # Versions only grow, so their sum changes whenever one of them does.
        cdef int64_t versions = 0
        for version in self.watched:
            versions += (<int64_t*>version.data)[0]
        if versions != self.versions_seen:
            # The prologue works in the arena, so it comes before the feeds.
            self.versions_seen = -1
            self.prologue.run(True)
            self.body.prepare()
            self.versions_seen = versions

        for index in range(len(self.feeds)):
            buffer, value = <cnp.ndarray>self.feeds[index], values[index]
            if type(value) is Rows:
                (<Rows>value).copy_to(self.intake, buffer)
            elif not cnp.PyArray_Check(value):
                # An array on a GPU.
                with value.device:
                    cnp.PyArray_CopyInto(buffer, value.get())
            elif is_plain(<cnp.ndarray>value, buffer):
                self.intake.copy(buffer, (<cnp.ndarray>value).data, NULL)
            else:
                cnp.PyArray_CopyInto(buffer, value)
        self.body.run()
        cdef list results = [owned_copy(<cnp.ndarray>fetch) for fetch in self.fetches]

        if commits and self.written:
            # The last moment at which Ctrl-C can leave every variable as it was.
            PyErr_CheckSignals()
            for version in self.written:
                (<int64_t*>version.data)[0] += 1
            self.commit.run()
        return results


cdef class Call:
    """A request that has run before: its feeds' keys and tensors, and which fetches have values."""

    cdef Executable executable
    cdef list keys, tensors, is_tensor

    cdef list feed_values(self, dict feed_dict, convert):
        """Return the values to feed, or None if these are other feeds or other shapes."""
        cdef list values = []
        cdef cnp.ndarray buffer
        cdef Py_ssize_t index = 0
        if (0 if feed_dict is None else len(feed_dict)) != len(self.keys):
            return None
        if feed_dict is None:
            return values
        for key, value in feed_dict.items():
            if key is not self.keys[index] and not (type(key) is str and key == self.keys[index]):
                return None
            buffer = <cnp.ndarray>self.executable.feeds[index]
            if type(value) is Rows:
                if not (<Rows>value).fits(buffer):
                    return None
            else:
                if type(value) is float and cnp.PyArray_ISFLOAT(buffer):
                    value = cnp.PyArray_FROM_OT(value, cnp.PyArray_TYPE(buffer))
                elif not (cnp.PyArray_CheckExact(value) and is_plain(<cnp.ndarray>value, buffer)):
                    value = convert(value, self.tensors[index])
                if not cnp.PyArray_Check(value):
                    # An array on a GPU.
                    if value.shape != (<object>buffer).shape:
                        return None
                elif not cnp.PyArray_SAMESHAPE(<cnp.ndarray>value, buffer):
                    return None
            values.append(value)
            index += 1
        return values

    cdef object pack(self, fetches, list results):
        if len(results) != len(self.is_tensor):
            results.reverse()
            results = [results.pop() if flag else None for flag in self.is_tensor]
        if type(fetches) is list:
            return results
        return tuple(results) if type(fetches) is tuple else results[0]


cdef class WarmRuns:
    """The part of a session that answers requests which it has seen before."""

    cdef public object _lock
    cdef object _convert
    cdef dict _calls

    def __init__(self, lock, convert):
        self._lock, self._convert, self._calls = lock, convert, {}

    def run(self, fetches, feed_dict=None, options=None, run_metadata=None):
        """Compute tensors and run ops.

        Parameters
        ----------
        fetches : Tensor, Operation, Variable, name, or lists, tuples and dicts of them
        feed_dict : dict, optional
            Values to use in place of tensors: numbers, lists, or arrays of any layout.
        options, run_metadata : optional
            For tracing.

        Returns
        -------
        object
            The structure of `fetches`, with a new array for each tensor and None for each op.

        Examples
        --------
        >>> x = sn.placeholder(sn.float32)
        >>> sn.Session().run([x + 1, sn.no_op()], {x: [1, 2]})
        [array([2., 3.], dtype=float32), None]
        """
        cdef Call call
        cdef list values
        with self._lock:
            if options is None and run_metadata is None and is_plain_dict(feed_dict):
                try:
                    calls = self._calls.get(key_of(fetches))
                except TypeError:
                    calls = None
                if calls is not None:
                    for call in <list>calls:
                        values = call.feed_values(feed_dict, self._convert)
                        if values is not None:
                            return call.pack(fetches, call.executable.execute(values, True))
            return self._run_cold(fetches, feed_dict, options, run_metadata)

    def _remember(self, fetches, feed_dict, list tensors, list is_tensor, Executable executable):
        """Let `run` recognize a request again, if its fetches and its feeds are flat."""
        cdef Call call = Call()
        items = fetches if type(fetches) in (list, tuple) else [fetches]
        if not is_plain_dict(feed_dict) or len(feed_dict or ()) != len(tensors):
            return
        call.keys = list(feed_dict or ())
        for item in (*items, *call.keys):
            if isinstance(item, (list, tuple)) or item.__hash__ is None:
                return
        if len(self._calls) >= MAX_FETCH_LISTS:
            self._calls.clear()
        call.executable, call.tensors, call.is_tensor = executable, tensors, is_tensor
        key = key_of(fetches)
        self._calls[key] = [call, *self._calls.get(key, [])[:CALLS_PER_FETCH - 1]]

    def _forget_warm_runs(self):
        self._calls.clear()


cdef inline bint is_plain_dict(feed_dict) noexcept:
    return feed_dict is None or type(feed_dict) is dict


cdef inline object key_of(fetches):
    if type(fetches) is list:
        return tuple(fetches)
    # A named tuple equals the plain one, but its results are packed in another way.
    return None if type(fetches) is not tuple and isinstance(fetches, tuple) else fetches
