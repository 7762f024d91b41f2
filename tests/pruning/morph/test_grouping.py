"""Slices and groups, made by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet.morph import OpGroup, OpRegularizerManager, OpSlice, Slice
from tests.pruning.morph.kit import groups, image, sizes


@pytest.fixture
def manager():
    return OpRegularizerManager([])


def tensors(count, channels=3):
    return [sn.identity(image(channels)) for _ in range(count)]


def whole(manager, items):
    return [manager.get_op_slices(x.op)[0] for x in items]


def test_an_op_starts_as_one_ungrouped_slice_that_prints_its_range(manager):
    slices = whole(manager, tensors(2))
    assert str(slices) == "[Identity (0, 3), Identity_1 (0, 3)]"
    assert slices[0] == OpSlice(slices[0].op, Slice(start_index=0, size=3))
    assert manager.get_op_group(slices[0]) is None
    assert manager.get_regularizer(slices[0].op) is None


def test_a_split_has_the_channels_of_all_its_outputs(manager):
    assert sizes(manager, sn.split(image(10), [3, 7], axis=3)[0]) == [10]
    assert sizes(manager, sn.split(image(10), 2, axis=-1)[0]) == [10]
    assert sizes(manager, sn.split(image(10), [1, 3], axis=1)[0]) == [10]


def test_ops_without_known_channels_have_no_slices(manager):
    unknown = [sn.placeholder(sn.float32, shape).op for shape in (None, [3, None])]
    for op in (sn.constant(123).op, sn.no_op(), *unknown):
        assert manager.get_op_slices(op) == []


@pytest.mark.parametrize("is_source", [True, False])
def test_a_new_group_holds_its_slice(manager, is_source):
    (one,) = whole(manager, tensors(1))
    group = manager.create_op_group_for_op_slice(one, is_source=is_source)
    assert (group.op_slices, group.source_op_slices) == ([one], [one] * is_source)
    assert manager.get_op_group(one) is group


def test_a_slice_that_becomes_a_source_stays_in_its_group(manager):
    first, second = whole(manager, tensors(2))
    manager.group_op_slices([first, second])
    group = manager.create_op_group_for_op_slice(second)
    assert (group.op_slices, group.source_op_slices) == ([first, second], [second])
    assert manager.get_op_group(first) is group


@pytest.mark.parametrize("steps", [[range(8)], [range(4), range(4, 8), [2, 5]]])
def test_grouping_is_transitive_and_keeps_the_order(manager, steps):
    slices = whole(manager, tensors(8))
    singles = [manager.create_op_group_for_op_slice(one) for one in slices]
    for step in steps:
        manager.group_op_slices([slices[index] for index in step])
    assert OpGroup(op_groups=singles).op_slices == slices
    for one in slices:
        assert manager.get_op_group(one).op_slices == slices
    assert singles[0].op_slices == slices[:1]


def test_omitted_slices_stop_being_sources(manager):
    slices = whole(manager, tensors(3))
    for one in slices:
        manager.create_op_group_for_op_slice(one)
    manager.group_op_slices(slices, omit_source_op_slices=slices[1:2])
    assert manager.get_op_group(slices[1]).source_op_slices == slices[::2]


def test_slices_of_different_sizes_cannot_be_grouped(manager):
    with pytest.raises(ValueError, match=r"different sizes: \[Identity \(0, 3\), Identity_1"):
        manager.group_op_slices(whole(manager, tensors(1, 3) + tensors(1, 4)))


def test_slicing_an_op_slices_its_group_and_no_other(manager):
    items = tensors(5)
    slices = whole(manager, items)
    manager.group_op_slices(slices[:2])
    manager.group_op_slices(slices[2:4])
    manager.slice_op(items[0].op, [1, 2])
    manager.slice_op(items[4].op, [2, 1])
    assert [sizes(manager, x) for x in items] == [[1, 2], [1, 2], [3], [3], [2, 1]]
    assert [one.slice for one in manager.get_op_slices(items[1].op)] == [(0, 1), (1, 2)]
    assert groups(manager, items[0]) == groups(manager, items[1])
    assert manager.get_op_group(slices[0]) is None
    assert groups(manager, items[4]) == [None, None]


def test_slicing_follows_groups_to_other_offsets(manager):
    items = tensors(3, 20)
    for x, parts in zip(items, ([4, 3, 7, 6], [3, 7, 10], [2, 2, 2, 2, 3, 7, 2]), strict=True):
        manager.slice_op(x.op, parts)
    a, b, c = (manager.get_op_slices(x.op) for x in items)
    manager.group_op_slices([a[1], b[0], c[4]], omit_source_op_slices=[b[0], c[4]])
    manager.group_op_slices([a[2], b[1], c[5]], omit_source_op_slices=[b[1], c[5]])
    manager.slice_op(items[0].op, [4, 1, 2, 3, 4, 6])
    assert sizes(manager, items[1]) == [1, 2, 3, 4, 10]
    assert sizes(manager, items[2]) == [2, 2, 2, 2, 1, 2, 3, 4, 2]
    for step, size in ((0, 1), (1, 2), (3, 3), (6, 4)):
        starts = zip(items, (4, 0, 8), strict=True)
        members = [OpSlice(x.op, Slice(start + step, size)) for x, start in starts]
        assert [manager.get_op_group(one).op_slices for one in members] == [members] * 3


def test_the_parts_of_a_source_are_sources(manager):
    (x,) = tensors(1, 10)
    manager.create_op_group_for_op_slice(OpSlice(x.op, Slice(0, 3)))
    manager.create_op_group_for_op_slice(OpSlice(x.op, Slice(3, 7)), is_source=False)
    manager.slice_op(x.op, [1, 2, 3, 4])
    assert [len(group.source_op_slices) for group in groups(manager, x)] == [1, 1, 0, 0]


@pytest.mark.parametrize("parts", [[2, 8], [3, 6], [3, 8], [3, 0, 7], [3, 8, -1], []])
def test_slicing_cannot_move_an_edge_or_change_the_size(manager, parts):
    (x,) = tensors(1, 10)
    manager.slice_op(x.op, [3, 7])
    with pytest.raises(ValueError, match=r"Cannot slice op Identity from sizes \[3, 7\]"):
        manager.slice_op(x.op, parts)
    assert sizes(manager, x) == [3, 7]


def test_groups_merge_in_order_without_repeats():
    slices = [OpSlice(x.op, None) for x in tensors(6)]
    singles = [OpGroup(one, omit_source_op_slices=slices[::2]) for one in slices]
    assert (singles[0].op_slices, singles[0].source_op_slices) == (slices[:1], [])
    low, high = OpGroup(op_groups=singles[:3]), OpGroup(op_groups=singles[3:])
    merged = OpGroup(op_groups=[high, low, singles[4]])
    assert merged.op_slices == slices[3:] + slices[:3]
    assert merged.source_op_slices == [slices[3], slices[5], slices[1]]
    led = OpGroup(slices[5], [low], omit_source_op_slices=[slices[5]])
    assert (led.op_slices, led.source_op_slices) == ([slices[5], *slices[:3]], [slices[1]])


@given(st.lists(st.tuples(*[st.integers(0, 11)] * 4), max_size=25))
def test_groups_agree_with_a_label_for_each_channel(steps):
    manager, items = OpRegularizerManager([]), tensors(3, 12)
    labels = np.arange(36).reshape(3, 12)
    for first, second, edge, choice in steps:
        first, second = first % 3, second % 3
        edges = {0, 12, edge, *np.cumsum(sizes(manager, items[first]))}
        manager.slice_op(items[first].op, np.diff(sorted(edges)))
        ones, others = (manager.get_op_slices(items[index].op) for index in (first, second))
        one = ones[choice % len(ones)]
        for other in [other for other in others if other.slice.size == one.slice.size][-1:]:
            manager.group_op_slices([one, other])
            for step in range(one.slice.size):
                old = labels[second, other.slice.start_index + step]
                labels[labels == old] = labels[first, one.slice.start_index + step]
    found = [
        (manager.get_op_group(one) or one, step)
        for x in items
        for one in manager.get_op_slices(x.op)
        for step in range(one.slice.size)
    ]
    assert len(set(found)) == len({*labels.flat}) == len({*zip(found, labels.flat, strict=True)})
