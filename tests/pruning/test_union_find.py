import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slimnet._pruning._union_find import FREE, UnionFind

elements = st.integers(0, 29)


@given(st.lists(st.tuples(elements, elements) | elements, max_size=40))
def test_sets_and_pins_match_plain_python(actions):
    sets, labels, pins = UnionFind(), list(range(30)), {}
    sets.add(30)
    for reason, action in enumerate(actions):
        if isinstance(action, int):
            sets.pin(action, 1, reason)
            pins.setdefault(action, reason)
        else:
            sets.tie(*np.array([action], np.intp).T)
            labels = [labels[action[0]] if x == labels[action[1]] else x for x in labels]
    roots, reasons = sets.resolve()
    np.testing.assert_equal(np.equal.outer(roots, roots), np.equal.outer(labels, labels))
    for element, label in enumerate(labels):
        expected = min((why for x, why in pins.items() if labels[x] == label), default=FREE)
        assert (sets.root(element), reasons[element]) == (roots[element], expected)
        assert sets.all_pinned(element, 1) == (expected != FREE)


def test_growing_keeps_the_sets():
    sets = UnionFind()
    sets.add(1000)
    sets.pin(0, 1, 7)
    sets.tie_ranges(0, 1, 999)
    assert sets.add(100_000) == 1000
    sets.tie_ranges(999, 1000, 99_999)
    assert sets.all_pinned(0, len(sets) - 1) and not sets.all_pinned(0, len(sets))


def test_an_element_that_does_not_exist_is_refused():
    sets = UnionFind()
    sets.add(3)
    with pytest.raises(IndexError):
        sets.tie_ranges(0, 1, 3)
    with pytest.raises(IndexError):
        sets.tie(np.array([-1]), np.array([0]))
    with pytest.raises(ValueError, match="cannot pair"):
        sets.tie(np.array([0, 1]), np.array([0]))
