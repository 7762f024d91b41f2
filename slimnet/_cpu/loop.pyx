"""The step, which every kernel is, and the loop that runs a list of them without the GIL."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint8_t

import numpy as np

from slimnet._cpu.arrays import aligned_empty


cdef extern from "pool.h" nogil:
    enum: SN_MAX_THREADS
    ctypedef void (*sn_work)(void* job, Py_ssize_t task, int thread) noexcept nogil
    void sn_spread(sn_work work, void* job, Py_ssize_t n_tasks, int n_threads)


MAX_THREADS = SN_MAX_THREADS

cdef Py_ssize_t PAGE_BYTES = 4096
cdef double SECONDS_BETWEEN_SIGNALS = 0.05


cdef struct Job:
    void* step
    int phase


cdef void do_task(void* job, Py_ssize_t task, int thread) noexcept nogil:
    (<Step>(<Job*>job).step).work((<Job*>job).phase, task, thread)


cdef class Step:
    """A kernel bound to its arrays.

    A subclass overrides `run`, which returns nonzero if a value is bad. To use threads, `run`
    calls `spread`, and that calls `work` once for each task. What a task computes must not depend
    on which thread takes it, so that results repeat bit for bit.

    A kernel takes its tensors as typed memoryviews, so a wrong type, rank or layout fails when it
    is made. Cython cannot fuse a constructor, so each hands them to a method, `declare`. A view of
    None has the address NULL.
    """

    def __cinit__(self):
        self.views = []
        self.threads = self.n_parts = 1
        self.label = type(self).__name__.lower()

    cdef const ptrdiff_t* offsets(self, table) except NULL:
        """Keep a table of offsets, and return its address."""
        cdef const Py_ssize_t[::1] view = np.ascontiguousarray(table, np.intp)
        self.views.append(view)
        return <const ptrdiff_t*>&view[0]

    cdef char* allocate(self, Py_ssize_t nbytes) except NULL:
        """Return bytes that are the step's own, and keep their values from run to run."""
        cdef uint8_t[::1] view = aligned_empty((nbytes + 1,), np.uint8)
        self.views.append(view)
        return <char*>&view[0]

    cdef Py_ssize_t reserve(self, Py_ssize_t nbytes) noexcept:
        """Claim more of the scratch, and return where the claim starts."""
        cdef Py_ssize_t start = self.scratch_bytes
        self.scratch_bytes += round_up(nbytes, 64)
        return start

    cdef char* workspace(self, int thread) noexcept nogil:
        return self.workspaces + thread * self.workspace_stride

    cdef int run(self) noexcept nogil:
        return 0

    cdef void prepare(self) noexcept nogil:
        """Redo whatever was derived from steady inputs. It runs after the prologue."""

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        pass

    cdef void spread(self, int phase, Py_ssize_t n_tasks) noexcept nogil:
        cdef Job job = Job(<void*>self, phase)
        sn_spread(do_task, &job, n_tasks, self.threads)

    cdef void record_times(self, double* times, double start, double end) noexcept nogil:
        times[0], times[1] = start, end


cdef class PythonStep(Step):
    """Calls a Python function, for an op that has no kernel."""

    cdef object function, error

    def __init__(self, function):
        self.function = function

    cdef int run(self) noexcept nogil:
        with gil:
            try:
                self.function()
            except BaseException as error:
                self.error = error
                return 1
        return 0

    cdef raise_error(self):
        error, self.error = self.error, None
        raise error


cdef tuple scratch_layout(list steps):
    """Return where the workspaces start, their stride, and their number."""
    cdef Step step
    cdef Py_ssize_t shared = 0, own = 0, threads = 0
    for step in steps:
        shared, own = max(shared, step.scratch_bytes), max(own, step.thread_bytes)
        threads = max(threads, step.threads)
    return round_up(shared, 64), own if threads < 2 else round_up(own, PAGE_BYTES), threads


def scratch_size(steps):
    """Return how many bytes of scratch a list of these steps needs."""
    start, stride, count = scratch_layout(list(steps))
    return start + stride * count


cdef class StepList:
    """Steps that run one after another in a single call."""

    def __init__(self, steps, uint8_t[::1] scratch):
        cdef Step step
        self.steps = list(steps)
        self.times = None
        self.pointers = <void**>PyMem_Malloc(len(self.steps) * sizeof(void*))
        if self.pointers == NULL:
            raise MemoryError()
        start, stride, count = scratch_layout(self.steps)
        if start + stride * count > scratch.shape[0]:
            raise ValueError(f"the steps need {start + stride * count} bytes of scratch")
        cdef object view = scratch
        for step in self.steps:
            step.scratch, step.scratch_view = <char*>&scratch[0], view
            step.workspaces, step.workspace_stride = step.scratch + <Py_ssize_t>start, stride
            self.pointers[self.n_steps] = <void*>step
            self.n_steps += 1

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    def start_timing(self):
        """Return an array in which each later run leaves each part's start and end, in seconds."""
        cdef Step step
        for step in self.steps:
            step.is_timed = True
        times = np.zeros((sum([step.n_parts for step in self.steps]), 2))
        self.times = times
        return times

    def stop_timing(self):
        cdef Step step
        for step in self.steps:
            step.is_timed = False
        self.times = None

    cdef int run_from(self, Py_ssize_t* index, bint prepares, double deadline) noexcept nogil:
        """Run steps until one fails, which returns 1, or they end, or a deadline that is not 0."""
        cdef bint is_timed = self.times is not None
        cdef Py_ssize_t part = 0, earlier
        cdef double start = 0
        cdef void* step
        for earlier in range(index[0] if is_timed else 0):
            part += (<Step>self.pointers[earlier]).n_parts
        while index[0] < self.n_steps:
            step = self.pointers[index[0]]
            if is_timed:
                start = now()
            if prepares:
                (<Step>step).prepare()
            if (<Step>step).run():
                return 1
            if is_timed:
                (<Step>step).record_times(&self.times[part, 0], start, now())
                part += (<Step>step).n_parts
            index[0] += 1
            if deadline and now() > deadline:
                break
        return 0

    cpdef int run(self, bint prepares=False) except -1:
        """Run the steps, up to one that fails. If `prepares`, each is prepared just before."""
        cdef Py_ssize_t index = 0
        cdef double deadline = 0
        cdef bint has_failed = False, has_paused = False
        while index < self.n_steps and not has_failed:
            if index:
                has_paused = True
                PyErr_CheckSignals()
            if self.heeds_signals:
                deadline = now() + SECONDS_BETWEEN_SIGNALS
            with nogil:
                has_failed = self.run_from(&index, prepares, deadline)
        if not has_failed:
            self.heeds_signals = has_paused
            return 0
        cdef Step failed = self.steps[index]
        if isinstance(failed, PythonStep):
            (<PythonStep>failed).raise_error()
        if failed.on_failure is not None:
            failed.on_failure()
        raise ValueError(f"the kernel {failed.label!r} met a value that it cannot work on")

    cpdef prepare(self):
        """Let each step redo what it derived from steady inputs."""
        cdef Py_ssize_t index
        with nogil:
            for index in range(self.n_steps):
                (<Step>self.pointers[index]).prepare()
