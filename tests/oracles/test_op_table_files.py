"""Each row of the op table, at each type that it takes, is run from each format or refused."""

import operator
import re
from dataclasses import replace

import numpy as np
import pytest

import slimnet as sn
from slimnet._deploy import graphdef, tflite
from slimnet._deploy.frozen import freeze
from slimnet._deploy.onnx import format as onnx_format
from tests.deploy.op_rows import CASES, is_batch, typed, variants
from tests.ops.checks import assert_close, is_float, listed
from tests.oracles.runtimes import RUNTIMES, assert_runs_as_predict

FORMATS = {".tflite": tflite, ".onnx": onnx_format, ".pb": graphdef}
# What no file can hold: effects, training, losses, and sizes that a value decides.
NEVER = (
    r"cannot be written as.*: (GlobalNorm|\w+Summary|\w+WithLogits|WeightedSum|Where|Scan|"
    r"GatherGrad|SumByIndex) |"
    r"draws at random|cond on a value|must be (constant|known)|no value decides|constant filter|"
    r"(not for|compute with) uint64|Lite has it for float32, float64, but not for u?int"
)


# ONNX Runtime computes these in float32 only.
IN_FLOAT32 = {
    "Acos", "Asin", "Atan", "Atan2", "AvgPool", "Conv2D", "Conv2DBackpropInput", "Erf", "Erfc",
    "DepthwiseConv2dNative", "Gelu", "GroupedConv2D", "_Fused",
}  # fmt: skip
# In these rows, stored numbers merge or drop out before they meet the input.
FOLDED = "DropoutMask", "FusedBatchNormV3", "_Fused"


def unless_refused(write, *arguments):
    try:
        return write(*arguments) or True
    except ValueError as error:
        if not re.search(NEVER, str(error)):
            raise
        return False


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_row_gives_the_sessions_numbers_in_each_runtime_or_is_refused(case):
    for label, (fed, outputs, batches, expected) in variants(case):
        if not (frozen := unless_refused(freeze, fed, outputs, {})):
            continue
        frozen = replace(frozen, output_names=tuple(f"y{at}" for at in range(len(outputs))))
        types = {y.dtype.name for op in frozen.operations for y in op.outputs}
        for ending, module in FORMATS.items():
            if not (data := unless_refused(module.encode, frozen)):
                continue
            is_double = "float32" not in types and (
                ending == ".pb" or (ending == ".onnx" and not IN_FLOAT32 & set(case.types))
            )
            for index, found in RUNTIMES[ending](data, batches, frozen.output_names):
                for y, wanted in zip(found, map(np.asarray, expected[index]), strict=True):
                    is_narrowed = ending == ".tflite" and wanted.dtype == np.float64
                    assert y.dtype == ("float32" if is_narrowed else wanted.dtype)
                    assert_close(y, wanted, 1e-10 if is_double else 2e-5, f"{label} in {ending}")


def model_of(case, dtype):
    """Return a row as a model, whose stored floats are trained, and examples; or None."""
    arrays, batched = typed(case.arrays(), dtype), is_batch(case)
    parts = [x.reshape(3, -1) for x, flag in zip(arrays, batched, strict=True) if flag]
    kind = "float64" if dtype == "float64" else "float32"

    def network(flat):
        columns = iter(sn.split(flat, [part.shape[1] for part in parts], 1))
        inputs = [
            sn.cast(sn.reshape(next(columns), [-1, *x.shape[1:]]), x.dtype) if flag
            else sn.Variable(x) if is_float(x) else sn.constant(x)
            for x, flag in zip(arrays, batched, strict=True)
        ]  # fmt: skip
        outputs = [y for y in listed(case.build(*inputs)) if y.shape[:1].as_list() == [None]]
        outputs = [y for y in outputs if 0 not in y.shape.as_list()]
        return sn.concat([sn.slim.flatten(sn.cast(y, kind)[..., None]) for y in outputs], 1)

    try:
        x = np.concatenate(parts, 1).astype(kind)
        model = sn.Model(network, x.shape[1:], loss="mse", dtype=kind)
        together, apart = model.predict(x), np.concatenate([model.predict(row[None]) for row in x])
    except (TypeError, ValueError, AttributeError, sn.errors.InvalidArgumentError):
        return None
    return (model, x) if np.allclose(together, apart, 1e-4, 1e-5, equal_nan=True) else None


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_each_row_that_is_a_model_loads_again_with_its_numbers_and_its_cost(dtype, tmp_path):
    n_loaded = 0
    # The output of these does not depend on the input.
    for case in (case for case in CASES if case.types[0] not in ("BroadcastTo", "Fill")):
        with np.errstate(all="ignore"):
            model, x = model_of(case, dtype) or (None, None)
        for path in [tmp_path / f"row{ending}" for ending in FORMATS] if model else ():
            if unless_refused(model.export, path):
                loaded, what = sn.load(path, loss="mse"), f"{case} in {path.suffix}"
                assert_close(loaded.predict(x), model.predict(x), 2e-5, what)
                assert loaded.cost.flops == model.cost.flops, what
                assert loaded.cost.params == model.cost.params or case.types[0] in FOLDED, what
                n_loaded += 1
    assert n_loaded > 250


def tails(*extras):
    sizes = np.float32([1e-30, 1e-8, 1e-5, 1e-3, 0.03, 0.49, 0.51, 0.99, 1.001, 3, 9, 20, 80])
    return np.r_[-sizes, 0, sizes, extras].astype(np.float32)


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize(
    "function",
    [sn.log1p, sn.expm1, sn.erf, sn.erfc, sn.sinh, sn.cosh, sn.asinh, sn.acosh, sn.atanh, sn.tan,
     sn.asin, sn.acos, sn.atan, sn.nn.softplus],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_keeps_its_digits_near_zero_and_in_its_tails(function, dtype, ending, tmp_path):
    x = tails(*[1e30, -1e30] * function.__name__.startswith(("a", "log"))).astype(dtype)[:, None]
    model = sn.Model(function, (1,), loss="mse", dtype=dtype)
    with np.errstate(all="ignore"):
        assert_runs_as_predict(model, x, tmp_path / f"f{ending}", rtol=1e-4, atol=1e-37)


@pytest.mark.parametrize("ending", FORMATS)
@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, sn.atan2])
def test_floats_are_divided_as_python_does_with_a_column_of_divisors(function, ending, tmp_path):
    divisors = np.float32([0.1, -0.1, 0.3, 7, -1e-3])[:, None]
    x = np.c_[divisors, np.tile(np.float32([1, -1, 0.9, 0, 21, -0.6, 1e3]), (5, 1))]
    model, path = (
        sn.Model(lambda x: function(x, x[:, :1]), (8,), loss="mse"),
        tmp_path / f"f{ending}",
    )
    expected = {sn.atan2: np.arctan2}.get(function, function)(x, divisors)
    np.testing.assert_allclose(model.predict(x), expected, 1e-6)
    assert_runs_as_predict(model, x, path, rtol=1e-5, atol=0)
    np.testing.assert_allclose(sn.load(path).predict(x), expected, 1e-5)


@pytest.mark.parametrize("ending", FORMATS)
def test_int64_is_exact_far_beyond_the_digits_of_a_float(ending):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-(2**62), 2**62, 400) >> rng.integers(0, 62, 400) | 1 for _ in range(2))
    x, y = (sn.placeholder(sn.int64, [400]) for _ in range(2))
    functions = [
        lambda x, y, m: x // y, lambda x, y, m: x % y, lambda x, y, m: abs(x) * m.sign(y),
        lambda x, y, m: (x % 7 - 3) ** (y % 39), lambda x, y, m: m.maximum(x, y) - m.minimum(x, y),
    ]  # fmt: skip
    frozen = freeze([x, y], [f(x, y, sn) for f in functions], {})
    frozen = replace(frozen, output_names=tuple("abcde"))
    for _, found in RUNTIMES[ending](FORMATS[ending].encode(frozen), [[a, b]], "abcde"):
        np.testing.assert_array_equal(found, [f(a, b, np) for f in functions])
