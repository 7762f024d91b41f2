import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import summary


def parsed(tensor, feeds=None):
    return summary.Summary.FromString(sn.Session().run(tensor, feeds)).value


def test_tags_are_the_cleaned_unique_names_and_zero_is_a_value():
    x = sn.placeholder(sn.int64, [])
    summary.scalar("w:0 é", x)
    summary.scalar("w:0 é", 0.0)
    summary.scalar("hidden", x, collections=[])
    with sn.name_scope("tower"):
        summary.scalar("loss", x, family="losses")
    values = parsed(summary.merge_all(), {x: 3})
    assert [(value.tag, value.simple_value) for value in values] == [
        ("w_0__", 3),
        ("w_0___1", 0),
        ("losses/tower/losses/loss", 3),
    ]
    assert values[1].HasField("simple_value")
    assert len(parsed(summary.merge_all(scope="tower"), {x: 3})) == 1


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), max_size=30))
def test_each_value_is_counted_in_the_bucket_that_holds_it(values):
    with sn.Graph().as_default():
        x = sn.placeholder(sn.float32, [None])
        histogram = parsed(summary.histogram("x", x), {x: values})[0].histo
    edges = zip([-np.inf, *histogram.bucket_limit], histogram.bucket_limit, strict=False)
    assert histogram.bucket == [sum(low <= x < high for x in values) for low, high in edges]
    assert histogram.num == sum(histogram.bucket) == len(values)
    assert not values or (histogram.min, histogram.max) == (min(values), max(values))


def test_bad_summaries_fail_with_their_cause():
    x = sn.placeholder(sn.float32)
    once = summary.scalar("once", x)
    for tensor, fed, message in (
        (summary.histogram("h", x), [1, np.nan], "Nan in summary histogram for: h"),
        (summary.merge([once, once]), 1, "Duplicate tag once"),
        (once, [1, 2], "rank 0"),
    ):
        with pytest.raises(sn.errors.InvalidArgumentError, match=message):
            parsed(tensor, {x: fed})


def test_a_writer_stores_the_graph_and_summaries_at_once_and_can_reopen(tmp_path):
    op = summary.scalar("a", 1.5)
    by_hand = summary.Summary(value=[summary.Summary.Value(tag="b", simple_value=2)])
    writer = summary.FileWriter(tmp_path / "new", sn.get_default_graph(), filename_suffix=".x")
    writer.add_summary(sn.Session().run(op), np.int64(4))
    (path,) = (tmp_path / "new").glob("*.x")
    version, graph, event = sn.train.summary_iterator(path)
    assert version.file_version == "brain.Event:2"
    assert b"ScalarSummary" in graph.graph_def
    assert (event.step, event.summary.value[0].simple_value) == (4, 1.5)
    with pytest.raises(TypeError, match="value of a summary op"):
        writer.add_summary(op)
    writer.close()
    with pytest.raises(RuntimeError, match="closed"):
        writer.add_summary(by_hand)
    writer.reopen()
    writer.add_summary(by_hand)
    writer.close()
    first, second = sorted((tmp_path / "new").iterdir())
    assert first == path and list(sn.train.summary_iterator(second))[1].summary == by_hand
