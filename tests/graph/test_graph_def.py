import contextlib
import random

import numpy as np
import pytest
from google.protobuf import text_format

import slimnet as sn
from slimnet._base import dtypes
from slimnet._formats.graph_messages import write_attr
from tests.ops.checks import Trial
from tests.ops.table import all_cases

FLOAT = "attr { key: 'dtype' value { type: DT_FLOAT } }"
X = f"node {{ name: 'x' op: 'Placeholder' {FLOAT} }}"


def imported(text, *names, **options):
    graph_def = text_format.Parse(text, sn.GraphDef())
    return sn.import_graph_def(graph_def, return_elements=names, **options)


def node(name, op, *inputs, attrs=""):
    return f"node {{ name: '{name}' op: '{op}' input: {list(inputs)} {attrs} }}"


def attr(key, value):
    return f"attr {{ key: '{key}' value {{ {value} }} }}"


def const(sizes, values):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} {values} }}"
    return node("c", "Const", attrs=FLOAT + attr("value", tensor))


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in dtypes.ALL))
@pytest.mark.parametrize("shape", [(), (0,), (2, 1)])
def test_a_constant_of_any_type_survives(dtype, shape):
    extreme = {"bool": True, "string": b"\xff\0"}.get(dtype) or sn.as_dtype(dtype).max
    original = sn.constant(extreme, dtype, shape, name="c")
    (copy,) = sn.import_graph_def(original.graph.as_graph_def(), return_elements=["c:0"])
    assert (copy.dtype, copy.shape) == (original.dtype, shape)
    assert np.all(sn.Session().run(sn.equal(copy, original)))


@pytest.mark.parametrize(
    ("values", "expected"),
    [("", [0, 0, 0]), ("float_val: 7", [7, 7, 7]), ("float_val: [1, 2]", [1, 2, 2])],
)
def test_the_last_listed_value_fills_a_constant(values, expected):
    (constant,) = imported(const([3], values), "c:0")
    assert sn.Session().run(constant).tolist() == expected


def test_a_training_step_survives_with_its_order_and_its_seeds():
    count = sn.Variable(0.0, name="count")
    with sn.device("/cpu:0"), sn.control_dependencies([count.assign_add(1.0)]):
        y = sn.add(count, sn.random_uniform([], seed=1), name="y")
    with sn.Graph().as_default() as copy:
        sn.import_graph_def(y.graph.as_graph_def(), name="")
    histories = []
    for session in (sn.Session(), sn.Session(graph=copy)):
        session.run("count/Assign")
        histories.append([session.run("y:0") for _ in range(3)])
    assert histories[0] == histories[1] and np.floor(histories[0]).tolist() == [1, 2, 3]
    assert copy.get_operation_by_name("y").device == "/cpu:0"


def test_add_shapes_keeps_what_set_shape_said():
    y = sn.identity(sn.placeholder(sn.float32), "y")
    y.set_shape([None, 2])
    (copy,) = sn.import_graph_def(y.graph.as_graph_def(add_shapes=True), return_elements=["y:0"])
    assert copy.shape.as_list() == [None, 2]


def test_a_graph_can_be_imported_twice_on_other_inputs():
    y = sn.constant(2.0)
    for _ in range(2):
        op, y = imported(node("y", "Square", "x:0") + X, "y", "y:0", input_map={"x": y})
    assert (op.name, sn.Session().run(y)) == ("import_1/y", 16)


def test_an_empty_shape_in_an_old_graph_is_unknown():
    scalar = node("x", "Placeholder", attrs=FLOAT + attr("shape", "shape {}"))
    assert imported(scalar + "versions { producer: 21 }", "x:0")[0].shape.rank is None
    assert imported(scalar + "versions { producer: 22 }", "x:0")[0].shape.rank == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            node("a", "Svd") + node("b", "Igamma") + node("c", "_Fused"),
            "supported: Igamma, Svd, _Fused",
        ),
        (X + X, "same name"),
        (node("y", "Neg", "x"), "'y' reads 'x', which is not in"),
        (node("y", "NoOp", "^x"), "'y' reads 'x', which is not in"),
        (node("a", "Neg", "b") + node("b", "Neg", "a"), "cycle"),
        (X + node("y", "Neg", "x:1"), "output 1 of 'x'"),
        (X + node("y", "Neg", "x:z"), "not the name of a tensor"),
        (X + node("y", "Neg", "x", "x"), "'y'.*takes 1 inputs, but got 2"),
        (X + node("y y", "Neg", "x"), "not a valid name"),
        (X + node("y", "Neg", "x", attrs=attr("T", "type: DT_DOUBLE")), "'T' cannot be"),
        (X + node("y", "Neg", "x", attrs=attr("twice", "b: true")), "'twice' cannot be True"),
        (X + node("y", "LeakyRelu", "x", attrs=attr("alpha", "s: 'a'")), "'alpha' cannot be 'a'"),
        (X + node("y", "Squeeze", "x", attrs=attr("squeeze_dims", "list { f: 1 }")), "cannot be"),
        (X + node("y", "DropoutMask", "x", "x", "x"), "too many inputs"),
        (
            const([], "int_val: 1").replace("FLOAT", "INT32") + node("y", "ReducedShape", "c", "c"),
            "rank 1",
        ),
        (
            const([], "int_val: 1").replace("FLOAT", "INT32") + node("y", "InvertPermutation", "c"),
            "rank 1",
        ),
        (X + node("y", "Neg", "x", attrs=attr("by", "tensor { dtype: DT_FLOAT }")), "'by' cannot"),
        (node("x", "Placeholder"), "'dtype' is missing"),
        (node("x", "Placeholder", attrs=attr("dtype", "type: DT_HALF")), "not supported"),
        (const([2], "float_val: [1, 2, 3]"), "has 3 values"),
        (const([2], "tensor_content: 'abcd'"), "has 4 bytes"),
        (const([-1], ""), "no size open"),
        (const([2**20, 2**20], "float_val: 1"), "limit is 2 GiB"),
    ],
)
def test_a_malformed_graph_def_is_refused_and_adds_nothing(text, message):
    with pytest.raises(ValueError, match=f"(?s){message}"):
        imported(text)
    assert sn.get_default_graph().get_operations() == []


def test_a_failed_import_leaves_names_and_consumers_as_they_were():
    x = sn.placeholder(sn.float32, [2])
    text = X + node("y", "Neg", "x")
    with pytest.raises(ValueError, match="rank 2"):
        imported(text + node("z", "MatMul", "y", "y"), input_map={"x": x}, name="")
    assert x.consumers() == []
    assert imported(text, "y", name="")[0].name == "y"


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="return_elements names 'y:0'"):
        imported(X, "y:0")
    with pytest.raises(ValueError, match="input_map names"):
        imported(X, input_map={"y": 1.0})
    with pytest.raises(ValueError, match="type or graph differs"):
        imported(X + node("y", "Neg", "x"), input_map={"x": 1})
    with pytest.raises(TypeError, match="expected a GraphDef"):
        sn.import_graph_def(b"bytes")


ODD_ATTRS = [
    0, -1, 3, 0.5, True, "", "SAME", (), (1, 3), (1, 2, 3, 1), (0, 0, 0, 0), sn.int32, sn.string,
    sn.TensorShape([2]), np.int32(-2)[...], np.int32([2, -1]), np.int32([[9, 1]]), np.float32([]),
]  # fmt: skip


def damage(graph_def, rng):
    target = rng.choice(graph_def.node)
    kind = rng.randrange(4)
    if kind == 0 and target.input:
        target.input[rng.randrange(len(target.input))] = rng.choice(graph_def.node).name
    elif kind == 1:
        target.op = rng.choice(graph_def.node).op
    elif target.attr:
        key = rng.choice(sorted(target.attr))
        del target.attr[key]
        if kind == 2 or key == "value":
            write_attr(target.attr[key], rng.choice(ODD_ATTRS))


@pytest.mark.slow
def test_a_damaged_graph_is_refused_or_runs_but_never_breaks():
    rng, n_runs = random.Random(0), 0
    for case in all_cases():
        arrays = case.arrays()
        trial = Trial(case, arrays, "float32", order=1)
        feeds = {x.name: value for x, value in trial.feeds(arrays).items()}
        feeds |= {
            x.name: np.ones(x.shape, x.dtype.name)
            for x in trial.weights
            if x.shape.is_fully_defined()
        }
        for _ in range(3):
            graph_def = trial.graph.as_graph_def()
            damage(graph_def, rng)
            with sn.Graph().as_default() as graph:
                try:
                    sn.import_graph_def(graph_def, name="")
                except ValueError:
                    continue
            tensors = {y.name: y for op in graph.get_operations() for y in op.outputs}
            fitting = {
                name: value
                for name, value in feeds.items()
                if name in tensors
                and tensors[name].dtype == value.dtype
                and tensors[name].shape.is_compatible_with(value.shape)
            }
            with contextlib.suppress(sn.errors.OpError):
                sn.Session(graph=graph).run(list(tensors), fitting)
                n_runs += 1
    assert n_runs > 50
