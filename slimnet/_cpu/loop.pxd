cdef class Step:
    # What `run` may use of `scratch`, which every step of a plan shares.
    cdef public Py_ssize_t scratch_bytes
    cdef char* scratch
    cdef public int threads
    cdef public str label
    cdef public object on_failure
    # The arrays that the step has pointers into.
    cdef list held

    cdef char* hold(self, array) except? NULL
    cdef int run(self) noexcept nogil
    cdef void prepare(self) noexcept nogil
    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil
    cdef void spread(self, int phase, Py_ssize_t n_tasks) noexcept nogil


cdef class StepList:
    cdef list steps
    cdef void** pointers
    cdef Py_ssize_t n_steps
    cdef double[:, ::1] times

    cpdef int run(self, bint prepares=*) except -1
    cpdef prepare(self)


cdef inline Py_ssize_t ceil_div(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return ceil_div(count, size) * size
