"""The rows of the op table as graphs to export, at each type that they take."""

import numpy as np

import slimnet as sn
from tests.ops.checks import is_float, listed
from tests.ops.table import all_cases

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
# A quantized file has other ends, and tests of its own.
CASES = [case for case in all_cases() if not case.variables and "FakeQuant" not in case.ops]


def typed(arrays, dtype):
    """Give the data this type: the floats of a row, or all its integers if it has none."""
    if dtype in ("float32", "float64"):
        return [x.astype(dtype) if is_float(x) else x for x in arrays]
    has_floats = any(map(is_float, arrays))
    converted = []
    for x in arrays:
        if is_float(x) or (not has_floats and x.dtype.kind in "iu"):
            whole = np.ceil(np.abs(np.nan_to_num(x, posinf=2, neginf=2))) * np.sign(
                np.nan_to_num(x)
            )
            x = whole > 0 if dtype == "bool" else np.abs(whole) if dtype[0] == "u" else whole
        converted.append(np.asarray(x, dtype if x.dtype.kind == "f" else None))
    return converted


def is_batch(case):
    pairs = zip(case.arrays(1), case.arrays(3), strict=True)
    return [a.shape[:1] == (1,) and b.shape == (3, *a.shape[1:]) for a, b in pairs]


def graph_of(case, dtype, feeds_all):
    """Return a row's graph, batches of 1 and 3 for it, and what a session gives for those.

    With `feeds_all` each input is fed, at one size. Otherwise those that are no batch are stored.
    """
    arrays, batched = typed(case.arrays(), dtype), is_batch(case)
    has_others = [x.shape for x, flag in zip(arrays, batched, strict=True) if not flag] != [
        x.shape for x, flag in zip(case.arrays(1), batched, strict=True) if not flag
    ]
    is_open = any(batched) and not has_others and not feeds_all
    is_fed = [
        feeds_all or flag or (at == 0 and not any(batched)) for at, flag in enumerate(batched)
    ]
    with sn.Graph().as_default():
        inputs = [
            sn.placeholder(x.dtype, (None, *x.shape[1:]) if is_open else x.shape) if flag
            else sn.constant(x)
            for x, flag in zip(arrays, is_fed, strict=True)
        ]  # fmt: skip
        outputs = [sn.identity(y) for y in listed(case.build(*inputs)) if isinstance(y, sn.Tensor)]
        fed = [x for x, flag in zip(inputs, is_fed, strict=True) if flag]
        whole = [x for x, flag in zip(arrays, is_fed, strict=True) if flag]
        batches = [[x[:1] for x in whole], whole] if is_open else [whole]
        with sn.Session() as session:
            expected = [session.run(outputs, dict(zip(fed, x, strict=True))) for x in batches]
    return fed, outputs, batches, expected


def variants(case, others=("float64", *INTEGERS, "bool")):
    yield "float32", graph_of(case, "float32", False)
    if not all(is_batch(case)):
        yield "all fed", graph_of(case, "float32", True)
    if "float64" in others and any(map(is_float, case.arrays())):
        yield "float64", graph_of(case, "float64", False)
    for dtype in (x for x in others if x != "float64"):
        try:
            with np.errstate(all="ignore"):
                graph = graph_of(case, dtype, False)
        except (TypeError, ValueError, OverflowError, sn.errors.InvalidArgumentError):
            # The op does not take this type.
            continue
        yield dtype, graph
