"""Compares a composite op's kernels with the ordinary ops that spell it out."""

import numpy as np

import slimnet as sn


def session_of(threads):
    return sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=threads))


def assert_kernels_match_spelling(build, arrays, dtype="float64", tolerance=1e-10):
    """`build` gives the op's outputs. Values and gradients must agree on 1 and 3 threads."""
    with sn.Graph().as_default():

        def fed(kind):
            return [
                sn.placeholder(kind if x.dtype.kind == "f" else x.dtype, x.shape) for x in arrays
            ]

        def with_gradients(ys, inputs):
            floats = [x for x in inputs if x.dtype.is_floating]
            return [*ys, *sn.gradients([y * y for y in ys], floats)]

        inputs, exact = fed(dtype), fed("float64")
        op = build(*exact)[0].op
        spelled = with_gradients(op.definition.spelled_out(op, *op.inputs), exact)
        wanted = session_of(1).run(spelled, dict(zip(exact, arrays, strict=True)))
        fetches = with_gradients(build(*inputs), inputs)
        for threads in (1, 3):
            found = session_of(threads).run(fetches, dict(zip(inputs, arrays, strict=True)))
            for ours, theirs in zip(found, wanted, strict=True):
                np.testing.assert_allclose(ours, theirs, 0, tolerance * max(abs(theirs).max(), 1))
