from libc.stddef cimport ptrdiff_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef class Step:
    # What `run` may use of `scratch`, and each of its threads of a workspace. Every step of a plan
    # has the same ones, so that a thread's workspace never leaves its core's cache for another's.
    cdef readonly Py_ssize_t scratch_bytes, thread_bytes
    cdef char* scratch
    cdef char* workspaces
    cdef Py_ssize_t workspace_stride
    cdef public int threads
    cdef public str label
    cdef public object on_failure
    # How many of a plan's entries the step serves.
    cdef int n_parts
    cdef bint is_timed
    # The memoryviews that the pointers for `simd` lead into, and the one that `scratch` does.
    cdef list views
    cdef object scratch_view

    cdef const ptrdiff_t* offsets(self, table) except NULL
    cdef char* allocate(self, Py_ssize_t nbytes) except NULL
    cdef Py_ssize_t reserve(self, Py_ssize_t nbytes) noexcept
    cdef char* workspace(self, int thread) noexcept nogil
    cdef int run(self) noexcept nogil
    cdef void prepare(self) noexcept nogil
    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil
    cdef void spread(self, int phase, Py_ssize_t n_tasks) noexcept nogil
    cdef void record_times(self, double* times, double start, double end) noexcept nogil


cdef class StepList:
    cdef list steps
    cdef void** pointers
    cdef Py_ssize_t n_steps
    cdef double[:, ::1] times
    # Whether a run looks out for Ctrl-C. It stops doing so once a run has been quick.
    cdef public bint heeds_signals

    cpdef int run(self, bint prepares=*) except -1
    cdef int run_from(self, Py_ssize_t* index, bint prepares, double deadline) noexcept nogil
    cpdef prepare(self)


cdef inline double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec + 1e-9 * time.tv_nsec


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return ceil_div(count, size) * size
