from slimnet._cpu.loop cimport Step


cdef class Stretches(Step):
    cdef Py_ssize_t size, task_size
    cdef bint has_failed

    cdef void visit(self, Py_ssize_t first, Py_ssize_t end, int thread) noexcept nogil
