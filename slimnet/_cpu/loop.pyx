"""The step, which every kernel is, and the loop that runs a list of them without the GIL."""

cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

import numpy as np

cnp.import_array()


cdef extern from "pool.h" nogil:
    enum: SN_MAX_THREADS
    ctypedef void (*sn_work)(void* job, Py_ssize_t task, int thread) noexcept nogil
    void sn_spread(sn_work work, void* job, Py_ssize_t n_tasks, int n_threads)


MAX_THREADS = SN_MAX_THREADS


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
    """

    def __cinit__(self):
        self.held = []
        self.threads = 1
        self.label = type(self).__name__.lower()

    cdef char* hold(self, array) except? NULL:
        """Keep an array alive and return the address of its first element; NULL for None."""
        if array is None:
            return NULL
        self.held.append(array)
        return (<cnp.ndarray?>array).data

    cdef int run(self) noexcept nogil:
        return 0

    cdef void prepare(self) noexcept nogil:
        """Redo whatever was derived from steady inputs. It runs after the prologue."""

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        pass

    cdef void spread(self, int phase, Py_ssize_t n_tasks) noexcept nogil:
        cdef Job job = Job(<void*>self, phase)
        sn_spread(do_task, &job, n_tasks, self.threads)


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


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef class StepList:
    """Steps that run one after another in a single call."""

    def __init__(self, steps, scratch):
        cdef Step step
        self.steps = list(steps)
        self.times = None
        self.pointers = <void**>PyMem_Malloc(len(self.steps) * sizeof(void*))
        if self.pointers == NULL:
            raise MemoryError()
        for step in self.steps:
            if step.scratch_bytes > scratch.nbytes:
                raise ValueError(f"{step.label} needs {step.scratch_bytes} bytes of scratch")
            step.scratch = step.hold(scratch)
            self.pointers[self.n_steps] = <void*>step
            self.n_steps += 1

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    def start_timing(self):
        """Return an array in which each later run leaves each step's start and end, in seconds."""
        times = np.zeros((self.n_steps, 2))
        self.times = times
        return times

    def stop_timing(self):
        self.times = None

    cpdef int run(self, bint prepares=False) except -1:
        """Run the steps, up to one that fails. If `prepares`, each is prepared just before."""
        cdef Py_ssize_t index = 0
        cdef bint is_timed = self.times is not None
        if self.n_steps == 0:
            return 0
        with nogil:
            while index < self.n_steps:
                if is_timed:
                    self.times[index, 0] = now()
                if prepares:
                    (<Step>self.pointers[index]).prepare()
                if (<Step>self.pointers[index]).run():
                    break
                if is_timed:
                    self.times[index, 1] = now()
                index += 1
        if index == self.n_steps:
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
