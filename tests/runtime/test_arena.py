from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from slimnet._runtime.arena import ALIGNMENT, Buffer, place

LIVES = st.tuples(st.integers(0, 1000), st.integers(0, 15), st.integers(0, 6))


@settings(max_examples=100)
@given(st.lists(LIVES, max_size=25))
def test_buffers_that_are_alive_together_never_overlap(lives):
    buffers = [Buffer(nbytes, first, first + steps) for nbytes, first, steps in lives]
    total = place(buffers)
    used = [buffer for buffer in buffers if buffer.nbytes]
    assert all(b.offset % ALIGNMENT == 0 and 0 <= b.offset <= total - b.nbytes for b in used)
    assert total <= sum(buffer.span for buffer in used)
    for a, b in combinations(used, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_a_chain_needs_two_buffers():
    assert place([Buffer(640, step, step + 1) for step in range(100)]) == 2 * 640


def test_freed_neighbours_join_to_hold_a_larger_buffer():
    small = [Buffer(ALIGNMENT, 0, last) for last in (0, 2, 1)]
    assert place([*small, Buffer(ALIGNMENT, 0, 9), Buffer(3 * ALIGNMENT, 3, 4)]) == 4 * ALIGNMENT
