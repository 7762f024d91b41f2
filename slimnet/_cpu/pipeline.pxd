from slimnet._cpu.isa cimport sn_ahead
from slimnet._cpu.loop cimport Step


cdef struct Chunk:
    # The images from `first` to `end`, which may open or close their share of the batch.
    Py_ssize_t first, end, share
    bint opens, closes
    # The thread's own bytes: those that the stages share, and those that this one keeps.
    char* workspace
    char* kept
    # What a product should prefetch. NULL leaves that to the stage.
    sn_ahead* ahead
    # The first thread's slab, and how far the present thread's is from it.
    const char* slab
    Py_ssize_t slab_bytes, slab_offset


cdef class Stage(Step):
    # Both are 0 for a stage that runs alone.
    cdef Py_ssize_t chunk_images, n_shares
    cdef Py_ssize_t kept_bytes
    # For one image: the rows of products that can prefetch, and about how many cycles they take.
    cdef double prefetching_rows, prefetching_cycles

    cdef join(self, chunking)
    cdef void reserve_workspaces(self, Py_ssize_t nbytes, Py_ssize_t kept_bytes) noexcept
    cdef Chunk alone(self, int thread) noexcept nogil
    cdef void begin(self) noexcept nogil
    cdef void take(self, const Chunk* chunk) noexcept nogil
    cdef void finish(self) noexcept nogil


cdef inline char* locate(
    const Chunk* chunk, const char* tensor, Py_ssize_t image_bytes
) noexcept nogil:
    """Return the address from which to count a tensor's images, while working on a chunk."""
    if <size_t>tensor - <size_t>chunk.slab >= <size_t>chunk.slab_bytes:
        return <char*>tensor
    return <char*>tensor + chunk.slab_offset - chunk.first * image_bytes
