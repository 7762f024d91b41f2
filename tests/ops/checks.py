"""What is checked for each row of the op table, on any back end.

A back end is a function from a graph to a session that works as a context manager, such as
``lambda graph: sn.Session(graph=graph)``.
"""

import warnings
from contextlib import contextmanager
from unittest import mock

import numpy as np

import slimnet as sn
from slimnet._graph.op_def import OpDef
from tests.ops.table import Draw

FLOATS = ("float32", "float64")
STEP = 1e-6
# Relative to the greatest magnitude that is expected. Finite differences are good to about 1e-9.
VALUE_TOLERANCE = {"float32": 1e-5, "float64": 1e-12}
SLOPE_TOLERANCE = {"float32": 2e-5, "float64": 1e-7}

KNOWLEDGE = {
    "sizes": lambda index, shape: shape,
    "all but the batch": lambda index, shape: (None, *shape[1:]) if shape else (),
    "rank": lambda index, shape: (None,) * len(shape),
    "first input": lambda index, shape: None if index else shape,
    "other inputs": lambda index, shape: shape if index else None,
    "nothing": lambda index, shape: None,
}
ENOUGH = {"nothing": list(KNOWLEDGE), "rank": list(KNOWLEDGE)[:3], "sizes": ["sizes"]}


def listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def is_float(array):
    return array.dtype.kind == "f"


def expected_values(case, arrays, dtype):
    options = {"dtype": dtype} if case.typed_oracle else {}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return [np.asarray(value) for value in listed(case.oracle(*arrays, **options))]


def assert_close(actual, expected, tolerance, what):
    actual = np.asarray(actual)
    assert actual.shape == expected.shape, what
    assert is_float(actual) == is_float(expected), what
    if not is_float(expected):
        np.testing.assert_array_equal(actual, expected, what)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    # The plain comparison first, since NumPy's assertion is slow for so many small arrays.
    with np.errstate(invalid="ignore"):
        if not np.all(np.abs(actual - expected) <= tolerance * scale):
            np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=what)


class Trial:
    """A row's graph at one type, with a placeholder for each input, and its gradients."""

    def __init__(self, case, arrays, dtype, knows="sizes", order=0, constants=False):
        self.case, self.dtype, self.graph = case, dtype, sn.Graph()
        with self.graph.as_default():
            self.inputs = [
                sn.placeholder(
                    dtype if is_float(x) else x.dtype,
                    x.shape if index < case.variables else KNOWLEDGE[knows](index, x.shape),
                )
                for index, x in enumerate(arrays)
            ]
            if constants:
                self.inputs = [sn.constant(x) for x in self.typed(arrays)]
            variables = [sn.Variable(x) for x in self.inputs[: case.variables]]
            self.outputs = listed(case.build(*variables, *self.inputs[case.variables :]))
            self.setup = [variable.initializer for variable in variables]
            self.reads = [sn.identity(variable) for variable in variables]
            self.xs = [x for x in self.inputs if x.dtype.is_floating]
            self.ys = [y for y in self.outputs if getattr(y, "dtype", sn.bool).is_floating]
            self.weights, self.slopes = [], []
            if order and case.order and self.xs and self.ys:
                self.weights = [sn.placeholder(y.dtype, y.shape) for y in self.ys]
                self.slopes = self.gradients(self.ys, self.xs, self.weights)
        types = {y.dtype.name for op in self.graph.get_operations() for y in op.outputs}
        self.precision = "float32" if "float32" in types else "float64"
        self.is_fed = not constants

    def gradients(self, ys, xs, weights):
        with self.graph.as_default():
            return sn.gradients(ys, xs, weights, unconnected_gradients="zero")

    def typed(self, arrays):
        return [x.astype(self.dtype) if is_float(x) else x for x in arrays]

    def feeds(self, arrays):
        return dict(zip(self.inputs, self.typed(arrays), strict=True)) if self.is_fed else {}

    def run(self, backend, fetches, feeds, graph=None):
        """Return the fetches' values and then the variables', all from a new session."""
        feeds = {tensor.name: value for tensor, value in feeds.items()}
        with backend(graph or self.graph) as session:
            if self.setup:
                session.run([op.name for op in self.setup], feeds)
            values = session.run([fetch.name for fetch in fetches], feeds)
            values += session.run([x.name for x in self.reads]) if self.reads else []
        pairs = zip([*fetches, *self.reads], values, strict=True)
        results = [(tensor, np.asarray(value)) for tensor, value in pairs if value is not None]
        for tensor, value in results:
            assert tensor.shape.is_compatible_with(value.shape), f"{tensor} is {value.shape}"
            assert tensor.dtype == value.dtype, f"{tensor} is {value.dtype}"
        return [value for _, value in results]

    def assert_values(self, values, expected, context=""):
        for index, pair in enumerate(zip(values, expected, strict=True)):
            what = f"output {index} of {self.case} in {self.dtype} {context}"
            assert_close(*pair, VALUE_TOLERANCE[self.precision], what)


def nudged(arrays, index, direction, sign):
    return [x + sign * STEP * direction if at == index else x for at, x in enumerate(arrays)]


def differences(function, arrays, weights, draw):
    """Yield a direction for each float input, and the slope along it of the weighted outputs."""
    for index, x in enumerate(arrays):
        if is_float(x):
            direction = draw.nonzero(*x.shape)
            ahead, behind = (function(nudged(arrays, index, direction, s)) for s in (1, -1))
            terms = [w * (a - b) for w, a, b in zip(weights, ahead, behind, strict=False)]
            yield direction, sum(np.sum(term) for term in terms) / (2 * STEP)


def assert_slopes(gradients, slopes, tolerance, what):
    for index, (gradient, (direction, slope)) in enumerate(zip(gradients, slopes, strict=True)):
        assert gradient.shape == direction.shape, f"by input {index} of {what}"
        terms = gradient * direction
        assert abs(terms.sum() - slope) <= tolerance * (10 + np.abs(terms).sum()), (
            f"by input {index} of {what}: {terms.sum()}, but finite differences give {slope}"
        )


class Reference:
    """What the oracle says of some inputs: the values, and slopes by finite differences."""

    def __init__(self, case, arrays, dtype):
        def floats(arrays):
            return [y for y in expected_values(case, arrays, dtype) if is_float(y)]

        self.arrays, self.values = arrays, expected_values(case, arrays, dtype)
        draw = Draw(0)
        self.weights = [draw.normal(*y.shape) for y in self.values if is_float(y)]
        is_smooth = case.order and all(np.isfinite(y).all() for y in self.values if is_float(y))
        self.slopes = list(differences(floats, arrays, self.weights, draw)) if is_smooth else None

    def check(self, trial, backend, context="", layout=lambda x: x, graph=None):
        """Run a trial's outputs together with its gradients, and compare both."""
        feeds = trial.feeds(self.arrays)
        for tensor, weight in zip(trial.weights, self.weights, strict=False):
            feeds[tensor] = weight.astype(tensor.dtype.name)
        feeds = {tensor: layout(value) for tensor, value in feeds.items()}
        values = trial.run(backend, [*trial.slopes, *trial.outputs], feeds, graph)
        trial.assert_values(values[len(trial.slopes) :], self.values, context)
        if trial.slopes and self.slopes is not None:
            what = f"{trial.case} in {trial.dtype} {context}"
            tolerance = SLOPE_TOLERANCE[trial.precision]
            assert_slopes(values[: len(trial.slopes)], self.slopes, tolerance, what)


def check_values(case, backend):
    """The outputs alone, since a plan without gradients fuses more."""
    arrays = case.arrays()
    for dtype in FLOATS:
        trial = Trial(case, arrays, dtype)
        values = trial.run(backend, trial.outputs, trial.feeds(arrays))
        trial.assert_values(values, expected_values(case, arrays, dtype))
        tensors = [y for y in trial.outputs if isinstance(y, sn.Tensor)]
        assert not case.infers_sizes or all(y.shape.is_fully_defined() for y in tensors)


def check_gradients(case, backend):
    arrays = case.arrays()
    for dtype in FLOATS:
        Reference(case, arrays, dtype).check(Trial(case, arrays, dtype, order=1), backend)


def check_constant_inputs(case, backend):
    """Constants are folded, which runs the array implementations in place of the kernels."""
    arrays = case.arrays()
    for dtype in FLOATS:
        trial = Trial(case, arrays, dtype, order=1, constants=True)
        Reference(case, arrays, dtype).check(trial, backend)


def check_second_derivatives(case, backend):
    """Against finite differences of the gradients, by the inputs and by the outputs' weights."""
    arrays, draw = case.arrays(), Draw(1)
    trial = Trial(case, arrays, "float64", order=1)
    if case.order < 2 or not trial.slopes:
        return
    arrays += Reference(case, arrays, "float64").weights
    inputs = trial.inputs + trial.weights

    def run(fetches, arrays):
        return trial.run(backend, fetches, dict(zip(inputs, arrays, strict=True)))

    weights = [draw.normal(*x.shape.as_list()) for x in trial.xs]
    curvatures = run(trial.gradients(trial.slopes, trial.xs + trial.weights, weights), arrays)
    slopes = differences(lambda arrays: run(trial.slopes, arrays), arrays, weights, draw)
    assert_slopes(curvatures, slopes, SLOPE_TOLERANCE["float64"], f"the gradient of {case}")


def check_partly_known_shapes(case, backend):
    arrays = case.arrays()
    reference = Reference(case, arrays, "float32")
    for knows in ENOUGH[case.needs][1:]:
        trial = Trial(case, arrays, "float32", knows, order=1)
        reference.check(trial, backend, f"knowing {knows}")


def check_empty_and_single(case, backend):
    """A size that is not known may turn out to be 0 or 1."""
    knows = "sizes" if case.needs == "sizes" else "rank"
    for sizes in ({"batch": 0}, {"batch": 1}, {"batch": 1, "width": 1}):
        if case.varies(**sizes):
            arrays = case.arrays(**sizes)
            trial = Trial(case, arrays, "float32", knows, order=1)
            Reference(case, arrays, "float32").check(trial, backend, f"at {sizes}")


def strided(x):
    spread = np.zeros([2 * size for size in x.shape], x.dtype, order="F")
    view = spread[(slice(None, None, -2),) * x.ndim + (...,)]
    view[...] = x
    view.flags.writeable = False
    return view


def byte_swapped(x):
    return x.astype(x.dtype.newbyteorder())


def check_layouts(case, backend):
    arrays = case.arrays()
    reference, trial = Reference(case, arrays, "float32"), Trial(case, arrays, "float32")
    for layout in (strided, byte_swapped):
        reference.check(trial, backend, layout.__name__, layout)


def check_graph_def(case, backend):
    arrays = case.arrays()
    trial = Trial(case, arrays, "float64", order=1)
    stored = trial.graph.as_graph_def()
    with sn.Graph().as_default() as copy:
        sn.import_graph_def(type(stored).FromString(stored.SerializeToString()), name="")
    assert copy.as_graph_def() == stored
    Reference(case, arrays, "float64").check(trial, backend, "from a GraphDef", graph=copy)


def check_widths(case, backends, widths=range(1, 34)):
    """Values and gradients: float32 on every back end, and float64 on each in turn."""
    if not case.varies(width=1):
        return
    is_shared = case.needs != "sizes" and not case.variables
    trials = {}
    for width in widths:
        arrays = case.arrays(width=width)
        runs = [("float32", backend) for backend in backends]
        runs.append(("float64", backends[width % len(backends)]))
        reference = None
        for dtype, backend in runs:
            if reference is None or case.typed_oracle:
                reference = Reference(case, arrays, dtype)
            key = dtype if is_shared else (dtype, width)
            if key not in trials:
                trials[key] = Trial(case, arrays, dtype, "rank" if is_shared else "sizes", order=1)
            reference.check(trials[key], backend, f"at width {width} on {backend}")


@contextmanager
def types_created():
    """Collect the types of the ops that a block creates, in graphs and in plans."""
    types, create = set(), OpDef.create_outputs

    def spy(definition, op):
        types.add(op.type)
        create(definition, op)

    with mock.patch.object(OpDef, "create_outputs", spy):
        yield types


CHECKS = [
    check_values,
    check_gradients,
    check_constant_inputs,
    check_second_derivatives,
    check_partly_known_shapes,
    check_empty_and_single,
    check_layouts,
    check_graph_def,
]
"""Each takes a row and a back end. `check_widths` takes a list of back ends."""
