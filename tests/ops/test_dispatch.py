"""NumPy's functions, operators and indexing on tensors, each against NumPy itself."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import slimnet as sn

RNG = np.random.default_rng(0)
ARGUMENTS = {
    "x": RNG.normal(size=(3, 4)),
    "v": RNG.normal(size=4),
    "t": RNG.normal(size=(2, 3, 4)),
    "p": RNG.uniform(0.1, 0.9, (3, 4)),
    "i": RNG.integers(-3, 3, (3, 4)),
    "u": RNG.integers(100, 255, (3, 4)).astype(np.uint8),
}
EXPRESSIONS = """
np.sin(x) + np.cos(v) * np.tan(p); np.arctan2(x, v); np.arcsin(p) - np.arccosh(1 + p)
np.log1p(p) + np.expm1(x); np.log2(p) + np.log10(p) + np.exp2(x); np.hypot(x, v); np.cbrt(x)
np.logaddexp(1000 * x, v); np.logaddexp.reduce(x, axis=1); np.add.reduce(x); np.add.accumulate(x)
np.subtract.outer(v, x); np.deg2rad(i); np.trunc(3 * x); np.floor(i); np.positive(x)
np.sqrt(u * 1.0)
np.sin(i); np.maximum(i, 0.5); np.logical_and(x, i); np.arange(4.0) * x; np.arange(4.0) @ x.T
(np.arange(4) > 1) & (x > 0); np.isnan(i); np.round(x, 1); np.round(u * np.int64(1), -1)
np.clip(x, -0.5, v); np.clip(x, None, 0); np.where(x > 0, 1, 0.1); np.where(i, x, v)
np.where(x > 0)[1]; np.isclose(x, x + 1e-9 * p); np.allclose(x, v); np.polyval(v, x)
np.zeros_like(i); np.ones_like(x, dtype=bool); np.full_like(x, 0.1); x.astype(int); i.astype(float)
np.sum(x); np.sum(t, (0, -1), keepdims=True); np.sum(u); np.sum(x > 0); x.sum(axis=0); np.prod(x, 1)
np.mean(i); t.mean(1); np.var(x, 0, ddof=1); t.std(); np.average(x, 1, v**2); np.ptp(x, 1)
np.average(t, 1, [1, 2, 3]); np.max(x, 1); x.min(); np.max(x > 0); np.any(i, 0); np.all(x < 1)
np.argmax(x); x.argmin(1); np.argmax(t, 1, keepdims=True); np.count_nonzero(i, 1); np.cumsum(x)
np.cumsum(t, 1); u.cumsum(0); np.diff(x, 2); np.diff(t, axis=1); np.trapezoid(x, v)
np.trapezoid(t, dx=0.5, axis=1); np.linalg.norm(x); np.linalg.norm(v, 1); np.linalg.norm(x, 3, 1)
np.linalg.norm(x, np.inf, axis=0, keepdims=True); x.T; t.mT; t.transpose(1, 0, 2); x.reshape(2, -1)
np.reshape(t, (4, 6), order="F"); t.ravel(); np.moveaxis(t, 0, -1); np.swapaxes(t, 0, 2)
np.expand_dims(x, (0, -1)); np.squeeze(x[None]); np.atleast_2d(v); np.broadcast_to(v, (2, 4))
np.concatenate([x, i]); np.concatenate([v, [1, 2]]); np.concatenate([x, v], None); np.append(v, 3)
np.stack([v, 2 * v], -1); np.hstack([v[0], v, 1.0]); np.vstack([x, v]); np.column_stack([v, x.T])
np.split(x, 2, 1)[1]; np.split(v, [1, 3])[1]; np.tile(v, (2, 2)); np.repeat(x, [1, 0, 2], 0)
np.flip(t, (0, 2)); np.flip(x); np.roll(x, 5); np.roll(t, (1, -1), (1, 2)); np.pad(x, (1, 2))
np.pad(x, 5, "reflect"); np.pad(v, 1, constant_values=0.1); np.tril(x, 1); np.triu(t)
np.diag(v, -1)
np.diag(x, 1); np.diagonal(t, -1, 2, 0); np.trace(x); x @ v; v @ v; v @ t.mT; t @ v; t @ x.T
np.dot(x, t.mT); np.dot(t, v); np.dot(2, x); np.inner(x, t); np.vdot(x, p); np.outer(v, x)
np.tensordot(t, x); np.tensordot(t, x, (1, 0)); np.cross(x.T, v[:3]); np.einsum("ij,kj,j", x, i, v)
np.take(x, [0, -1]); np.take(x, i, 1); np.take_along_axis(x, i, 1); x[x > 0]; t[:, i > 0]; v[i]
x[np.arange(3), i[:, 0]]; t[0, :, [1, 2]]; t[..., [True, False, True, False]]; v[[]]
v[np.argmax(v)]
t[[0, 1], ..., [1, 2]]; t[None, [[0], [1]], [1, 2], ::-1]; x**3; x**-1; p**0.5; p**v; 2**x; x**0
"""
# These need the operators of eager and traced tensors.
PROMOTING = """
u < 300; u == -1; t.reshape(t.shape[:1] + (-1,)); x.reshape((-1,) + x.shape[1:])
np.exp(np.array([v[0], v[1]])); np.array_equal(x, x); np.array_equal(x, v); np.array_equal(x, p)
x * i; i / 2; i * 0.5; (x > 0) * x; 1 - (x > 0); (x > 0) + (v > 0); i == 0; x != x; 0 < i; i @ v
u * np.array([2, 2, 2, 2]); x / len(x); np.where(i == 0, x, 0); x.size * x.ndim + x; i**2; 7 // p
np.array([v[0] * v[1], 2.0]); x + np.zeros(x.shape, x.dtype); sum(row for row in x); np.sum([v, v])
"""


def listed(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(";")]


def evaluated(expression, **values):
    return eval(expression, {"np": np, **values})


def check(actual, expression):
    expected = np.asarray(evaluated(expression, **ARGUMENTS))
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("expression", listed(EXPRESSIONS) + listed(PROMOTING))
def test_a_traced_expression_is_numpys(expression):
    check(sn.function(evaluated)(expression, **ARGUMENTS), expression)


@pytest.mark.parametrize("expression", listed(EXPRESSIONS) + listed(PROMOTING))
def test_an_eager_expression_is_numpys(expression):
    with sn.eager():
        tensors = {name: sn.constant(array) for name, array in ARGUMENTS.items()}
        check(np.asarray(evaluated(expression, **tensors)), expression)


@pytest.mark.parametrize(
    "expression",
    listed("""
    np.sum(np.sin(x) ** 2, 0); np.var(x, 0); np.hypot(x, v); x @ v; x[:, [0, -1]]; x[x > 0]
    np.einsum("ij,ik->jk", x, x); np.concatenate([x, np.ones((1, 4))]); np.roll(x, 1, 0); x.T
    np.triu(x); np.take_along_axis(x, np.argmax(x, 1, keepdims=True), 1); np.ones((2, 3)) @ x
    """),
)
def test_graph_tensors_of_unknown_batch_size_take_numpys_functions(expression):
    with sn.Graph().as_default() as graph:
        x, v = sn.placeholder(sn.float64, [None, 4]), sn.constant(ARGUMENTS["v"])
    y = evaluated(expression, x=x, v=v)
    check(sn.Session(graph=graph).run(y, {x: ARGUMENTS["x"]}), expression)


@pytest.mark.parametrize(
    "expression",
    listed("""
    np.hypot(x, v); np.std(x, 0); x[[0, 0, 2], [1, 1, 3]]; x[x > 0]; np.pad(x, 2, "edge"); x**5
    np.einsum("ij,kj,kl", x, x, x); np.diag(x[0]); np.cumsum(x, 1); np.logaddexp(x, 1)
    """),
)
def test_gradients_match_finite_differences(expression):
    def loss(x):
        return np.sum(np.sin(evaluated(expression, x=x, v=ARGUMENTS["v"])))

    x, step = ARGUMENTS["x"], 1e-7 * ARGUMENTS["p"]
    slope = np.sum(sn.value_and_grad(loss)(x)[1] * step)
    assert slope == pytest.approx((loss(x + step) - loss(x - step)) / 2, rel=1e-5)


@given(st.data())
def test_any_index_means_what_it_does_in_numpy(data):
    t = ARGUMENTS["t"]
    common = data.draw(hnp.array_shapes(max_dims=2, max_side=3))
    key = []
    for size in t.shape[: data.draw(st.integers(1, 3))]:
        numbers = st.integers(-size, size - 1)
        key += [None] * data.draw(st.integers(0, 1))
        key.append(data.draw(numbers | st.slices(size) | hnp.arrays(int, common, elements=numbers)))
    np.testing.assert_array_equal(
        sn.Session().run(sn.constant(t)[tuple(key)]), t[tuple(key)], strict=True
    )


@given(st.data())
def test_any_einsum_is_numpys(data):
    sizes = {"a": 2, "b": 3, "c": 1, "D": 4}
    terms = data.draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4))
    letters = data.draw(st.permutations(sorted(set("".join(terms)))))
    output = "".join(letters[: data.draw(st.integers(0, 4))])
    equation = ",".join(f"...{term}" for term in terms) + data.draw(
        st.sampled_from(["", f"->{output}..."])
    )
    stacks = [data.draw(st.sampled_from([(), (1,), (2,), (3, 1)])) for _ in terms]
    rng = np.random.default_rng(1)
    arrays = [rng.normal(size=(*s, *map(sizes.get, t))) for s, t in zip(stacks, terms, strict=True)]
    actual = sn.function(np.einsum)(equation, *arrays)
    np.testing.assert_allclose(actual, np.einsum(equation, *arrays), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("np.sort(x)", TypeError, "no op for numpy.sort"),
        ("np.linalg.inv(x)", TypeError, "no op for numpy.linalg.inv"),
        ("np.nextafter(x, 1)", TypeError, "no op for the ufunc 'nextafter'"),
        ("np.subtract.reduce(x)", TypeError, "no op for subtract.reduce"),
        ("np.linalg.norm(x, 2)", TypeError, "norm of a matrix"),
        ("np.sum(x, where=x > 0)", TypeError, "numpy.sum .* 'where'"),
        ("np.add(x, 1, out=np.ones((3, 4)))", TypeError, "array = array"),
        ("np.exp(x, where=True)", TypeError, "'where'"),
        ("np.max(x[:0], 0)", ValueError, "empty axis"),
        ("x * 1j", TypeError, "real numbers"),
        ("x[[0, 3]]", IndexError, "index 3 is out of range"),
        ("x[[0.5]]", IndexError, "integers"),
        ("x[v > 0]", IndexError, "mask of shape"),
        ("x[i[0] * 0, i[0] * 0 + 4]", sn.errors.InvalidArgumentError, "is not in"),
        ("v @ v[:1]", ValueError, "inner sizes"),
        ("np.einsum('ij,ij', x, x.T)", ValueError, "Incompatible shapes"),
        ("np.einsum('ij->k', x)", ValueError, "each letter of the output"),
        ("np.einsum('i', x)", ValueError, "does not fit"),
        ("np.einsum('ii', x)", ValueError, "equal sizes"),
    ],
)
def test_what_has_no_op_or_no_meaning_is_refused(expression, error, message):
    with pytest.raises(error, match=message):
        sn.function(evaluated)(expression, **ARGUMENTS)


def test_logaddexp_keeps_tiny_terms_and_infinities_and_is_smooth_at_a_tie():
    x, y = np.array([0, np.inf, -np.inf, np.inf, np.nan]), np.array([-50, np.inf, -np.inf, 1, 0])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(sn.function(np.logaddexp)(x, y), np.logaddexp(x, y), 1e-14)
    assert sn.value_and_grad(lambda x: np.logaddexp(*x))([1.0, 1.0])[1].tolist() == [0.5, 0.5]


def test_a_product_of_a_list_of_tensors_multiplies_them_as_objects():
    assert sn.Session().run(np.prod([sn.constant([2, 3]), sn.constant([4, 5])])).tolist() == [8, 15]


def test_constants_take_the_type_of_a_floating_tensor_and_tensors_are_promoted():
    single, double = np.ones(2, np.float32), np.ones(2)
    assert sn.function(lambda x: np.sqrt(2) * x + double)(single).dtype == np.float32
    assert sn.function(np.add)(single, double).dtype == np.float64
    assert sn.function(lambda x, rate: x * np.exp(1 - rate))(single, 0.1).dtype == np.float32


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.average(x, np.int64(0), [1, 3]),
        lambda x: np.squeeze(x[None], np.int64(0)),
        lambda x: x[0].transpose(np.int64(0)),
        lambda x: np.tensordot(x, x, np.int64(1)),
    ],
)
def test_an_axis_may_be_a_numpy_integer(function):
    x = np.array([[1.0, 2.0], [3.0, 5.0]])
    np.testing.assert_allclose(sn.function(function)(x), function(x), strict=True)


def test_float_power_gives_float64():
    result = sn.function(lambda x: np.float_power(x, 40))(np.float32([10]))
    np.testing.assert_allclose(result, [1e40], strict=True)


@pytest.mark.parametrize("combine", [operator.sub, operator.mul, operator.matmul, operator.lt])
def test_pandas_objects_on_the_left_are_read_by_position(combine):
    pandas, w = pytest.importorskip("pandas"), np.array([1.5, 2.5])
    for data in (pandas.Series([1.0, 4.0], index=[1, 0]), pandas.DataFrame([[1.0, 2.0], [3, 5]])):
        result = sn.function(lambda w, data=data: combine(data, w))(w)
        np.testing.assert_array_equal(result, combine(data.to_numpy(), w))
