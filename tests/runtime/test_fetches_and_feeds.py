"""The forms that a run takes and gives. Most run twice, since a warm run has a path of its own."""

from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import slimnet as sn

Pair = namedtuple("Pair", "first second")


def test_results_have_the_structure_of_the_fetches():
    one, op = sn.constant(1, name="one"), sn.no_op(name="nothing")
    session = sn.Session()
    forms = [
        (one, 1),
        (op, None),
        ([], []),
        ((), ()),
        ([one], [1]),
        ((one,), (1,)),
        ([one, op], [1, None]),
        ((one, op), (1, None)),
        (Pair(one, op), Pair(1, None)),
        (["one:0", "one", "nothing"], [1, None, None]),
        ({"a": [one, (op, {})], 2: one}, {"a": [1, (None, {})], 2: 1}),
        (OrderedDict(b=one, a=op), OrderedDict(b=1, a=None)),
    ]
    for fetches, expected in forms * 2:
        result = session.run(fetches)
        assert result == expected
        assert fetches is one or type(result) is type(expected)


def test_a_list_of_fetches_may_change_between_runs():
    fetches, session = [sn.constant(1)], sn.Session()
    assert session.run(fetches) == [1]
    fetches[0] = sn.constant(2)
    assert session.run(fetches) == [2]


def test_a_scalar_comes_back_as_a_numpy_scalar():
    values = sn.Session().run([sn.constant(1.5), sn.constant(True), sn.constant("text")])
    assert [type(value) for value in values] == [np.float32, np.bool_, bytes]


def test_feed_keys_are_tensors_names_or_tuples():
    x, y = sn.placeholder(sn.int32, name="x"), sn.placeholder(sn.int32, name="y")
    difference, session = x - y, sn.Session()
    feeds = [
        {x: 5, y: 3},
        {y: 3, x: 5},
        {"x:0": 5, "y:0": 3},
        {(x, y): (5, 3)},
        {Pair(y, x): [3, 5]},
    ]
    for feed_dict in feeds * 2:
        assert session.run(difference, feed_dict) == 2


@pytest.mark.parametrize(
    "value",
    [
        [[1, 200], [3, 4]],
        ((1.0, 200.0), (3.0, 4.0)),
        np.array([[1, 200], [3, 4]], np.uint8),
        np.array([[1, 200], [3, 4]], np.float16),
        np.array([[1, 200], [3, 4]], ">f4"),
        np.array([[1, 200], [3, 4]], object),
        np.array([[1, 3], [200, 4]], np.float32).T,
        np.array([[3, 4], [1, 200]], np.float32)[::-1],
        np.frombuffer(b"\0" + np.float32([1, 200, 3, 4]).tobytes(), "f4", offset=1).reshape(2, 2),
        np.ma.masked_array(np.float32([[1, 200], [3, 4]])),
    ],
)
def test_a_feed_is_read_by_position_and_value(value):
    x = sn.placeholder(sn.float32, [2, 2])
    y, session = x + 1, sn.Session()
    for _ in range(2):
        assert session.run(y, {x: value}).tolist() == [[2, 201], [4, 5]]


def test_text_keeps_every_byte():
    text, session = sn.placeholder(sn.string), sn.Session()
    for _ in range(2):
        assert session.run(text, {text: b"a\0\0"}) == b"a\0\0"
        assert session.run(text, {text: ["é\0", b"\xff"]}).tolist() == ["é\0".encode(), b"\xff"]


def test_any_tensor_can_be_fed_even_a_constant_that_gave_a_shape():
    size = sn.constant(2)
    total = sn.reduce_sum(sn.ones([size + 1]))
    session = sn.Session()
    assert [session.run(total), session.run(total, {size: 9}), session.run(total)] == [3, 10, 3]


def test_one_output_of_an_op_can_be_fed():
    first, second = sn.unstack([1.0, 2.0])
    assert sn.Session().run([first, second], {second: 7}) == [1, 7]


def test_a_default_is_used_only_when_nothing_is_fed():
    size = sn.placeholder_with_default(2, [])
    total, session = sn.reduce_sum(sn.ones([size])), sn.Session()
    assert [session.run(total), session.run(total, {size: 5}), session.run(total)] == [2, 5, 2]


def test_results_belong_to_the_caller():
    x, value = sn.placeholder(sn.float32, [2]), sn.Variable([1.0, 2.0])
    fetches = [x, x, sn.reshape(x, [2, 1]), value, value * 2, sn.constant([5.0, 6.0])]
    session = sn.Session()
    session.run(value.initializer)
    fed = np.float32([3, 4])
    for _ in range(3):
        results = session.run(fetches, {x: fed})
        session.run(fetches, {x: -fed})
        for result, expected in zip(results, [3, 3, 3, 1, 2, 5], strict=True):
            assert result.flat[0] == expected
            result[...] = -1
    assert fed.tolist() == [3, 4]


def test_reusing_an_array_changes_neither_constants_nor_variables():
    array = np.float32([1, 2])
    constant, value, x = sn.constant(array), sn.Variable([0.0, 0.0]), sn.placeholder(sn.float32)
    session = sn.Session()
    session.run(value.assign(x), {x: array})
    array[:] = 9
    np.testing.assert_array_equal(session.run([constant, value]), [[1, 2], [1, 2]])


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([1, 2, 3], ValueError, r"shape \(3,\) for Tensor 'x:0'"),
        (1, ValueError, r"shape \(\) for Tensor 'x:0'"),
        ([[1], [2, 3]], ValueError, "x:0"),
        ([1.5, 2], TypeError, "1.5 is no int32"),
        ([np.nan, 2], TypeError, "nan is no int32"),
        ([2**40, 2], TypeError, "is no int32"),
        (["a", "b"], TypeError, "x:0"),
        ([1j, 2], TypeError, "x:0"),
        (None, TypeError, "x:0"),
    ],
)
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_bad_feed_is_refused_by_name(value, error, message, is_warm):
    x, session = sn.placeholder(sn.int32, [2], name="x"), sn.Session()
    if is_warm:
        session.run(x, {x: [1, 2]})
    with pytest.raises(error, match=message):
        session.run(x, {x: value})


def test_a_tensor_is_no_value_to_feed():
    x = sn.placeholder(sn.float32)
    with pytest.raises(TypeError, match="not a tensor"):
        sn.Session().run(x, {x: [sn.constant(1.0)]})


def test_a_missing_feed_names_the_placeholder():
    x = sn.placeholder(sn.float32, [None, 2], name="images")
    with pytest.raises(sn.errors.InvalidArgumentError, match=r"'images'.*\[\?, 2\]") as raised:
        sn.Session().run(x + 1)
    assert raised.value.op is x.op


def test_bad_fetches_and_keys_are_refused():
    one, session = sn.constant(1, name="one"), sn.Session()
    with sn.Graph().as_default():
        foreign = sn.constant(1)
    for fetch in (None, 1.0, np.ones(2)):
        with pytest.raises(TypeError, match="fetch"):
            session.run([one, fetch])
    for fetch in ("two:0", "one:1", foreign):
        with pytest.raises(ValueError, match="fetch"):
            session.run([one, fetch])
    for key in ("two:0", "one", one.op, foreign, 3):
        with pytest.raises(TypeError, match="feed_dict key"):
            session.run(one, {key: 1})


def test_shapes_that_clash_only_when_fed_name_the_op_and_its_line():
    a, b = sn.placeholder(sn.float32), sn.placeholder(sn.float32)
    product = sn.matmul(a, b, name="product")
    message = r"(?s)product: .*\[2, 3\].*\[4, 5\].*test_fetches_and_feeds.py:\d+"
    with pytest.raises(sn.errors.InvalidArgumentError, match=message):
        sn.Session().run(product, {a: np.ones((2, 3)), b: np.ones((4, 5))})


def test_a_closed_session_refuses_even_a_warm_run():
    one = sn.constant(1)
    with sn.Session() as session:
        assert one.eval() == one.eval() == 1
    with pytest.raises(RuntimeError, match="closed"):
        session.run(one)
    with pytest.raises(ValueError, match="no default session"):
        one.eval()


def test_a_tensor_too_large_for_memory_leaves_the_session_usable():
    size, session = sn.placeholder(sn.int64, []), sn.Session()
    noise = sn.random_uniform([size, size])
    with pytest.raises(sn.errors.ResourceExhaustedError):
        session.run(noise, {size: 2**24})
    with pytest.raises(sn.errors.ResourceExhaustedError, match="past the limit"):
        session.run(noise, {size: 2**40})
    assert session.run(noise, {size: 2}).shape == (2, 2)
