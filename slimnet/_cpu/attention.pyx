"""Attention, a head at a time. `slimnet._base.heads` describes the arrays.

The scores of one panel of queries are made, turned into weights and used while they are in the
cache, and the backward pass makes them again. Offset tables read each head where it lies.
"""

from cython cimport floating
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t
from libc.string cimport memset

from slimnet._cpu.isa cimport Table, sn_ahead, sn_attention, sn_simd, sn_tile
from slimnet._cpu.loop cimport Step, ceil_div
from slimnet._cpu.panels cimport (
    Layout, Panels, multiply, pack, packed_bytes, padded, panels_for, product
)

import numpy as np

# The scores of a panel, and their gradients, stay in the first-level cache.
cdef Py_ssize_t SCORE_BYTES = 12 * 1024
# An example that is larger would push the present one out of the second-level cache.
cdef Py_ssize_t MOST_PREFETCHED_BYTES = 256 * 1024


cdef struct Vectors:
    # An array of [batch, length, heads, size], and the layout of one head of one example.
    char* data
    Py_ssize_t length, size
    Layout layout


cdef struct Panel:
    # Some queries of one head, and the keys that they can see.
    Py_ssize_t example, head, first, n_queries, n_keys
    char* workspace
    sn_ahead* ahead


cdef class HeadPass(Step):
    """What the two directions share: a panel's weights, and products that read a head."""

    cdef const sn_simd* simd
    cdef Vectors queries, keys, values
    cdef const char* masks
    cdef const int64_t[:, ::1] mask_of
    cdef const ptrdiff_t* mask_keys
    cdef Py_ssize_t batch, n_heads, panel_width, mask_bytes, mask_query_step
    cdef sn_attention settings
    # A panel's scores have a row for each key.
    cdef Layout by_key, by_query
    # Where things start in a thread's workspace.
    cdef Py_ssize_t scores_at, head_at, panel_at, mask_at
    cdef Vectors taken
    # The first example of each array.
    cdef sn_ahead examples

    def __init__(self, Table table, heads, int threads):
        self.simd, self.threads = table.functions(heads.queries.itemsize), threads
        self.batch, self.n_heads = heads.queries.shape[0], heads.queries.shape[2]
        self.queries, self.keys = self.vectors(heads.queries), self.vectors(heads.keys)
        self.values = self.vectors(heads.values)
        self.panel_width = self.queries_at_once(heads.is_causal)
        self.settings.scale, self.settings.fill = heads.scale, heads.fill
        self.settings.stride, self.settings.is_causal = self.panel_width, heads.is_causal
        self.settings.empty_is_zero = heads.empty_is_zero
        self.by_key.rows = self.offsets(np.arange(self.keys.length) * self.panel_width)
        self.by_key.columns = self.offsets(np.arange(self.panel_width))
        self.by_query = Layout(self.by_key.columns, self.by_key.rows)

        cdef Py_ssize_t size = padded(self.simd, max(self.keys.size, self.values.size))
        self.scores_at = self.claim(self.keys.length, self.panel_width)
        self.head_at = self.claim(self.keys.length, size)
        self.panel_at = self.claim(size, self.panel_width)
        if heads.masks is not None:
            self.declare_masks(heads.masks)
            self.mask_of = heads.mask_of
            self.mask_at = self.claim(self.keys.length, self.panel_width)

    cdef Py_ssize_t queries_at_once(self, bint is_causal) noexcept:
        """With more than a tile's width of them, the sums over the queries are longer."""
        cdef Py_ssize_t length = self.queries.length
        cdef Py_ssize_t least = panels_for(self.simd, 0, length, False).panel_width
        cdef Py_ssize_t most = SCORE_BYTES // (self.keys.length * self.simd.itemsize)
        if is_causal or most <= least:
            return least
        return padded(self.simd, ceil_div(length, ceil_div(length, most)))

    def declare_input(self, const floating[:, :, :, ::1] x):
        self.views.append(x)
        self.taken = self.laid_out(<char*>&x[0, 0, 0, 0], x.shape[1], x.shape[3])

    def declare_output(self, floating[:, :, :, ::1] x):
        self.views.append(x)
        self.taken = self.laid_out(<char*>&x[0, 0, 0, 0], x.shape[1], x.shape[3])

    def declare_masks(self, const floating[:, :, ::1] masks):
        self.views.append(masks)
        self.masks = <const char*>&masks[0, 0, 0]
        self.mask_bytes = masks.shape[1] * masks.shape[2] * sizeof(floating)
        self.mask_query_step = masks.shape[2]
        self.settings.mask_repeats = masks.shape[1] == 1
        self.settings.mask_stride = masks.shape[2] > 1
        self.mask_keys = self.offsets(np.arange(self.keys.length) * (masks.shape[2] > 1))

    cdef Vectors laid_out(self, char* data, Py_ssize_t length, Py_ssize_t size) except *:
        cdef const ptrdiff_t* rows = self.offsets(np.arange(length) * self.n_heads * size)
        return Vectors(data, length, size, Layout(rows, self.offsets(np.arange(size))))

    cdef Vectors vectors(self, array, bint is_written=False) except *:
        if array.itemsize != self.simd.itemsize:
            raise TypeError(f"the arrays of attention differ in type: one is {array.dtype}")
        (self.declare_output if is_written else self.declare_input)(array)
        cdef Py_ssize_t index = self.examples.n_ranges
        self.examples.next[index] = self.taken.data
        self.examples.end[index] = self.taken.data + <Py_ssize_t>array[0].nbytes
        self.examples.writes |= is_written << index
        self.examples.n_ranges += 1
        return self.taken

    cdef sn_ahead look_ahead(self, Py_ssize_t head, Py_ssize_t n_rows) noexcept nogil:
        """Have a head's `n_rows` rows of products prefetch their share of the next example."""
        cdef sn_ahead ahead = self.examples
        cdef Py_ssize_t k, size, total = 0
        for k in range(ahead.n_ranges):
            size = (ahead.end[k] - ahead.next[k]) // self.n_heads
            ahead.next[k] += (head + self.n_heads) * size
            ahead.end[k], total = ahead.next[k] + size, total + size
        ahead.row_bytes = ceil_div(total, n_rows)
        if head // self.n_heads == self.batch - 1 or total * self.n_heads > MOST_PREFETCHED_BYTES:
            ahead.n_ranges = 0
        return ahead

    cdef Py_ssize_t claim(self, Py_ssize_t depth, Py_ssize_t width) noexcept:
        """Make room for a packed matrix in each workspace, and return where it starts."""
        cdef Py_ssize_t start = self.thread_bytes
        self.thread_bytes += packed_bytes(self.simd, Panels(NULL, depth, width, width))
        return start

    cdef char* at(self, Vectors x, Panel p, Py_ssize_t time) noexcept nogil:
        cdef Py_ssize_t row = (p.example * x.length + time) * self.n_heads + p.head
        return x.data + row * x.size * self.simd.itemsize

    cdef Panel panel(
        self, Py_ssize_t head, Py_ssize_t first, int thread, sn_ahead* ahead
    ) noexcept nogil:
        """Return the panel from this query on. Heads are counted through all the examples."""
        cdef Py_ssize_t count = min(self.panel_width, self.queries.length - first)
        cdef Py_ssize_t n_keys = self.keys.length
        if self.settings.is_causal:
            n_keys = min(n_keys, first + count)
        return Panel(
            head // self.n_heads, head % self.n_heads, first, count, n_keys, self.workspace(thread),
            ahead,
        )

    cdef Panels packed(
        self, Py_ssize_t start, Vectors x, Panel p, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        cdef Panels b = panels_for(self.simd, count, x.size, False)
        b.data = p.workspace + start
        pack(self.simd, b, self.at(x, p, first), x.layout.rows, 1)
        return b

    cdef void compare(self, char* out, Vectors each, Vectors some, Panel p) noexcept nogil:
        """Multiply the row of `each` for each key by the panel's rows of `some`."""
        cdef Panels b = panels_for(self.simd, some.size, p.n_queries, False)
        cdef sn_tile tile = product(
            out, self.by_key.rows, self.at(each, p, 0), each.layout, p.n_keys, each.size
        )
        b.data, tile.ahead = p.workspace + self.panel_at, p.ahead
        pack(self.simd, b, self.at(some, p, p.first), some.layout.columns, self.n_heads * some.size)
        # The lanes past the last query are written too, so that they hold zeros and nothing slow.
        b.width = padded(self.simd, p.n_queries)
        multiply(self.simd, tile, b, False)

    cdef void mix(self, Vectors out, const char* weights, Panels b, Panel p) noexcept nogil:
        """Give each of the panel's queries its weighted sum of the rows of `b`."""
        cdef sn_tile tile = product(
            self.at(out, p, p.first), out.layout.rows, weights, self.by_query, p.n_queries, p.n_keys
        )
        tile.ahead = p.ahead
        multiply(self.simd, tile, b, False)

    cdef sn_attention weigh(self, Panel p) noexcept nogil:
        """Leave the panel's weights in the `scores` of the result."""
        cdef sn_attention s = self.settings
        cdef const char* mask
        s.scores, s.first_query = p.workspace + self.scores_at, p.first
        s.n_queries, s.n_keys = p.n_queries, p.n_keys
        if self.masks != NULL:
            s.mask = mask = self.masks + self.mask_of[p.example, p.head] * self.mask_bytes
            if not s.mask_repeats:
                s.mask, s.mask_stride = p.workspace + self.mask_at, padded(self.simd, p.n_queries)
                mask += p.first * self.mask_query_step * self.simd.itemsize
                self.simd.pack(
                    <char*>s.mask, s.mask_stride, mask, self.mask_keys, p.n_keys,
                    self.mask_query_step, p.n_queries,
                )
        self.compare(s.scores, self.keys, self.queries, p)
        self.simd.attention_weights(&s)
        return s


cdef class Attention(HeadPass):
    """A task is a head, or where heads are too few for the threads, some of its panels."""

    cdef Vectors out
    cdef Py_ssize_t n_parts_of_head

    def __init__(self, Table table, out, heads, int threads):
        HeadPass.__init__(self, table, heads, threads)
        self.out = self.vectors(out, True)
        self.n_parts_of_head = min(
            ceil_div(2 * threads - 1, self.batch * self.n_heads),
            ceil_div(self.queries.length, self.panel_width),
        )

    cdef int run(self) noexcept nogil:
        self.spread(0, self.batch * self.n_heads * self.n_parts_of_head)
        return 0

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef Py_ssize_t head = task // self.n_parts_of_head
        cdef Py_ssize_t first = task % self.n_parts_of_head * self.panel_width
        cdef sn_ahead ahead = self.look_ahead(head, 2 * (self.keys.length + self.queries.length))
        cdef Panel p = self.panel(head, first, thread, &ahead)
        cdef Panels values = self.packed(self.head_at, self.values, p, 0, self.values.length)
        while first < self.queries.length:
            p = self.panel(head, first, thread, &ahead)
            self.mix(self.out, self.weigh(p).scores, values, p)
            first += self.n_parts_of_head * self.panel_width


cdef class AttentionGradient(HeadPass):
    """The gradients by the queries, the keys and the values. A task is a head."""

    cdef Vectors grad, by_queries, by_keys, by_values
    cdef Py_ssize_t by_scores_at

    def __init__(self, Table table, by_queries, by_keys, by_values, grad, heads, int threads):
        HeadPass.__init__(self, table, heads, threads)
        self.grad, self.by_queries = self.vectors(grad), self.vectors(by_queries, True)
        self.by_keys, self.by_values = self.vectors(by_keys, True), self.vectors(by_values, True)
        self.by_scores_at = self.claim(self.keys.length, self.panel_width)

    cdef int run(self) noexcept nogil:
        self.spread(0, self.batch * self.n_heads)
        return 0

    cdef void add_for_keys(self, Vectors out, char* weights, Vectors x, Panel p) noexcept nogil:
        """Add to each key's row its weighted sum of the panel's rows of `x`."""
        cdef Py_ssize_t key
        cdef sn_tile tile = product(
            self.at(out, p, 0), out.layout.rows, weights, self.by_key, p.n_keys, p.n_queries
        )
        cdef Panels b = self.packed(self.panel_at, x, p, p.first, p.n_queries)
        tile.ahead = p.ahead
        if p.first:
            tile.epilogue.addend = tile.c
        else:
            for key in range(p.n_keys, out.length):
                memset(self.at(out, p, key), 0, out.size * self.simd.itemsize)
        multiply(self.simd, tile, b, False)

    cdef void work(self, int phase, Py_ssize_t task, int thread) noexcept nogil:
        cdef sn_ahead ahead = self.look_ahead(task, 6 * self.keys.length + self.queries.length)
        cdef Panel p = self.panel(task, 0, thread, &ahead)
        cdef Panels keys = self.packed(self.head_at, self.keys, p, 0, self.keys.length)
        cdef sn_attention s
        while p.n_queries > 0:
            s = self.weigh(p)
            s.grad = p.workspace + self.by_scores_at
            self.compare(s.grad, self.values, self.grad, p)
            self.simd.attention_gradient(&s)
            self.add_for_keys(self.by_values, s.scores, self.grad, p)
            self.add_for_keys(self.by_keys, s.grad, self.queries, p)
            self.mix(self.by_queries, s.grad, keys, p)
            p = self.panel(task, p.first + self.panel_width, thread, &ahead)
