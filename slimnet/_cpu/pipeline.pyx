"""Runs several steps on a few images at a time, so that each finds its input in the cache.

A tensor that no step outside the pipeline reads never exists whole. It lies in a slab, of which
each thread has a copy with room for one chunk of images.
"""

from libc.stdint cimport uint8_t
from libc.string cimport memset

from slimnet._cpu.isa cimport SN_RANGES
from slimnet._cpu.loop cimport ceil_div, now, round_up

import numpy as np

cdef enum:
    MOST_STAGES = 32
    # The columns of `Pipeline.streams`.
    ADDRESS = 0, IMAGE_BYTES, IS_WRITTEN

LONGEST = MOST_STAGES


cdef class Stage(Step):
    """A step that can run alone, or as a part of a pipeline.

    A pipeline calls `begin`, then `take` for each chunk from many threads, then `finish`. One
    thread takes all the chunks of a share, in order. A stage that sums over the batch keeps a sum
    for each share, so that its result does not depend on which thread took what.
    """

    cdef join(self, chunking):
        """Say how the stage's pipeline divides the batch; None if it has no pipeline."""
        if chunking is not None:
            self.chunk_images, self.n_shares = chunking.images, chunking.n_shares

    cdef void reserve_workspaces(self, Py_ssize_t nbytes, Py_ssize_t kept_bytes) noexcept:
        """Claim bytes for each thread, and more that keep their values all through a share."""
        self.kept_bytes = round_up(kept_bytes, 64)
        self.thread_bytes = self.kept_bytes + round_up(nbytes, 64)

    cdef Chunk alone(self, int thread) noexcept nogil:
        """Return what stands in for a chunk when there is no pipeline."""
        cdef char* kept = self.workspace(thread)
        return Chunk(0, 0, 0, True, True, kept + self.kept_bytes, kept, NULL, NULL, 0, 0)

    cdef void begin(self) noexcept nogil:
        pass

    cdef void take(self, const Chunk* chunk) noexcept nogil:
        pass

    cdef void finish(self) noexcept nogil:
        pass


cdef class Pipeline(Stage):
    """A task is one share of the batch.

    `slabs` has a row for each thread. `tensors` has each whole tensor, and whether it is written.
    The stages prefetch them a chunk ahead.
    """

    cdef void* stages[MOST_STAGES]
    cdef Py_ssize_t scratch_at[MOST_STAGES]
    # For each stage: the bytes to prefetch with each row, and the first thread's time in it.
    cdef Py_ssize_t row_bytes[MOST_STAGES]
    cdef double seconds[MOST_STAGES]
    cdef const Py_ssize_t[:, ::1] streams
    cdef const char* slab
    cdef Py_ssize_t slab_bytes, n_images, n_chunks

    def __init__(self, stages, chunking, uint8_t[:, ::1] slabs, tensors):
        cdef const uint8_t[:, ::1] images
        cdef Stage stage
        self.join(chunking)
        self.threads, self.n_images = chunking.threads, chunking.n_images
        self.n_chunks = ceil_div(self.n_images, self.chunk_images)
        self.slab, self.slab_bytes = <const char*>&slabs[0, 0], slabs.shape[1]
        self.label = f"pipeline of {len(stages)} steps, {self.chunk_images} of the images at a time"
        self.views += [slabs, stages]
        self.n_parts = len(stages)
        if self.n_parts > MOST_STAGES:
            raise ValueError(f"a pipeline has at most {MOST_STAGES} stages")

        streams = {}
        for x, is_written in tensors:
            images = x.reshape(len(x), -1, copy=False).view(np.uint8)
            self.views.append(images)
            streams[<Py_ssize_t>&images[0, 0]] = images.shape[1], is_written
        # Prefetching starts from the last, and what is read first is needed first.
        table = [(address, *rest) for address, rest in streams.items()][:SN_RANGES][::-1]
        self.streams = np.array(table, np.intp).reshape(-1, 3)
        image_bytes = sum([row[IMAGE_BYTES] for row in table])
        cycles = sum([stage.prefetching_cycles for stage in stages])

        for index, stage in enumerate(stages):
            if stage.chunk_images != self.chunk_images:
                raise TypeError(f"the kernel {stage.label!r} was not made for this pipeline")
            self.stages[index] = <void*>stage
            self.scratch_at[index] = self.reserve(stage.scratch_bytes)
            if stage.prefetching_cycles:
                share = stage.prefetching_cycles / cycles
                self.row_bytes[index] = int(image_bytes * share / stage.prefetching_rows) + 1
        self.reserve_workspaces(
            max([stage.thread_bytes - stage.kept_bytes for stage in stages]),
            sum([stage.kept_bytes for stage in stages]),
        )

    cdef void prepare(self) noexcept nogil:
        cdef int index
        for index in range(self.n_parts):
            (<Stage>self.stages[index]).prepare()

    cdef int run(self) noexcept nogil:
        cdef int index
        memset(self.seconds, 0, sizeof(self.seconds))
        for index in range(self.n_parts):
            (<Stage>self.stages[index]).scratch = self.scratch + self.scratch_at[index]
            (<Stage>self.stages[index]).begin()
        self.spread(0, self.n_shares)
        for index in range(self.n_parts):
            (<Stage>self.stages[index]).finish()
        return 0

    cdef void work(self, int phase, Py_ssize_t share, int thread) noexcept nogil:
        cdef Py_ssize_t first = self.n_chunks * share // self.n_shares, number
        cdef Py_ssize_t end = self.n_chunks * (share + 1) // self.n_shares
        # The next share is usually this thread's too, unless it begins another thread's stretch.
        cdef bint is_last_own = (share + 1) * self.threads % self.n_shares == 0
        cdef bint is_timed = self.is_timed and thread == 0
        cdef Chunk chunk = self.alone(thread)
        cdef sn_ahead ahead
        cdef int index
        chunk.share, chunk.ahead = share, &ahead
        chunk.slab, chunk.slab_bytes = self.slab, self.slab_bytes
        chunk.slab_offset = thread * self.slab_bytes
        for number in range(first, end):
            chunk.first = number * self.chunk_images
            chunk.end = min(chunk.first + self.chunk_images, self.n_images)
            chunk.opens, chunk.closes = number == first, number == end - 1
            self.look_ahead(&ahead, self.n_images if chunk.closes and is_last_own else chunk.end)
            chunk.kept = self.workspace(thread)
            for index in range(self.n_parts):
                ahead.row_bytes = self.row_bytes[index]
                if is_timed:
                    self.seconds[index] -= now()
                (<Stage>self.stages[index]).take(&chunk)
                if is_timed:
                    self.seconds[index] += now()
                chunk.kept += (<Stage>self.stages[index]).kept_bytes

    cdef void look_ahead(self, sn_ahead* ahead, Py_ssize_t first) noexcept nogil:
        """Set the ranges to those of the chunk that starts at an image."""
        cdef Py_ssize_t end = min(first + self.chunk_images, self.n_images), k
        cdef const char* tensor
        ahead.n_ranges, ahead.writes = self.streams.shape[0] if first < end else 0, 0
        for k in range(ahead.n_ranges):
            tensor = <const char*>self.streams[k, ADDRESS]
            ahead.next[k] = tensor + first * self.streams[k, IMAGE_BYTES]
            ahead.end[k] = tensor + end * self.streams[k, IMAGE_BYTES]
            ahead.writes |= self.streams[k, IS_WRITTEN] << k

    cdef void record_times(self, double* times, double start, double end) noexcept nogil:
        """Give each stage its part of the whole time, as if they had run one after another."""
        cdef double total = 0, whole = end - start
        cdef int index
        for index in range(self.n_parts):
            total += self.seconds[index]
        for index in range(self.n_parts):
            times[2 * index] = start
            start += whole * self.seconds[index] / total if total else whole / self.n_parts
            times[2 * index + 1] = start
