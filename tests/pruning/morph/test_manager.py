"""The analysis of whole graphs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slimnet as sn
from slimnet import morph, slim
from tests.pruning.morph.kit import (
    alive,
    analysed,
    groups,
    image,
    loose_handlers,
    normalized,
    op,
    penalties,
    session_with,
    sizes,
)

TABLE = {
    "a": [0.1, 0.9, 0.7],
    "b": [0.8, 0.2],
    "c": [0.6, 0.3, 0.4, 0.1, 0.95],
    "d": [0.0, 0.65, 0.3, 0.1],
}


def fixed(values):
    regularizer = morph.OpRegularizer()
    regularizer.regularization_vector = sn.constant(values)
    regularizer.alive_vector = sn.constant(np.greater(values, 0.5))
    return regularizer


class FromTable:
    def __init__(self):
        """A subclass need not call the constructor of a built-in handler."""

    def create_regularizer(self, op_slice):
        start, size = op_slice.slice
        return fixed(TABLE[op_slice.op.name[0]][start : start + size])


class TableNorms(FromTable, morph.BatchNormSourceOpHandler):
    pass


class TableConvolutions(FromTable, morph.Conv2DSourceOpHandler):
    pass


@pytest.mark.parametrize("n_parts", [None, 2])
@pytest.mark.parametrize("normalizes", [True, False])
def test_a_sum_with_a_concatenation_is_alive_where_either_is(normalizes, n_parts):
    layer = normalized if normalizes else lambda x, n, scope: slim.conv2d(x, n, 3, scope=scope)
    with sn.variable_scope("", partitioner=n_parts and sn.fixed_size_partitioner(n_parts)):
        a, b, c = (layer(image(), len(TABLE[name]), name) for name in "abc")
        d = layer(sn.concat([a, b], 3) + c, 4, "d")
    sources = {"FusedBatchNormV3": TableNorms()} if normalizes else {"Conv2D": TableConvolutions()}
    manager, session = morph.OpRegularizerManager([d.op], loose_handlers(**sources)), sn.Session()
    largest = np.maximum(TABLE["a"] + TABLE["b"], TABLE["c"])
    for name, wanted in {"a": largest[:3], "b": largest[3:], "c": largest, "d": TABLE["d"]}.items():
        for y in (op(f"{name}/{kind}").outputs[0] for kind in ("Conv2D", "Relu")):
            assert penalties(session, manager, y) == pytest.approx(wanted)
            assert alive(session, manager, y) == np.greater(wanted, 0.5).tolist()


@pytest.mark.parametrize(
    "combine",
    [sn.add, sn.divide, sn.multiply, sn.maximum, sn.minimum, sn.squared_difference,
     lambda a, b: sn.concat([a, b], 2), lambda a, b: sn.add_n([a, b, a, a]),
     lambda a, b: np.prod([a, b])],
)  # fmt: skip
def test_channels_that_meet_share_one_regularizer(combine):
    x = image()
    a, b = normalized(x, 3, "a"), normalized(x, 3, "b")
    y = sn.identity(combine(a, b))
    after = normalized(y, 3, "after")
    manager, session = analysed(after), session_with(a=[0.25, -1, 0], b=[0.125, 0, 2])
    assert groups(manager, a) == groups(manager, b) == groups(manager, y)
    assert groups(manager, a) not in (groups(manager, x), groups(manager, after))
    assert manager.get_regularizer(op("a/Conv2D")) is manager.get_regularizer(op("b/Conv2D"))
    assert manager.get_regularizer(x.op) is None
    assert penalties(session, manager, y) == [0.25, 1, 2]
    assert alive(session, manager, y) == [False, True, True]


def test_the_sources_of_a_group_are_combined_by_the_function_given():
    def summed(regularizers):
        total = morph.OpRegularizerDecorator(regularizers[0])
        total.regularization_vector = sn.add_n([r.regularization_vector for r in regularizers])
        return total

    y = normalized(image(), 2, "a") + normalized(image(), 2, "b")
    manager = morph.OpRegularizerManager([y.op], loose_handlers(), summed)
    assert penalties(session_with(a=[1, 2], b=[4, 8]), manager, y) == [5, 10]


def test_a_chain_of_residual_sums_is_one_group():
    net = slim.conv2d(image(), 5, 1, scope="stem")
    first = slim.conv2d(net, 5, 1, scope="first") + net
    y = net + slim.conv2d(first, 5, 1, scope="second")
    handlers = loose_handlers(Conv2D=morph.ConvSourceOpHandler(0.1))
    (group,) = groups(morph.OpRegularizerManager([y.op], handlers), y)
    assert {one.op.name for one in group.source_op_slices} == {
        f"{scope}/Conv2D" for scope in ("stem", "first", "second")
    }
    assert {first.op, y.op} < {one.op for one in group.op_slices}


def test_batch_norms_before_and_after_a_skip_connection_are_both_sources():
    x = slim.conv2d(image(), 8, 3, activation_fn=None)
    branch = slim.conv2d(sn.nn.relu(slim.batch_norm(x, scale=True, scope="bn0")), 8, 3)
    y = slim.batch_norm(sn.add_n([x, branch]), scale=True, scope="bn1")
    (group,) = groups(analysed(y), x)
    assert sorted(map(str, group.source_op_slices)) == [
        "bn0/FusedBatchNormV3 (0, 8)",
        "bn1/FusedBatchNormV3 (0, 8)",
    ]


def test_a_broadcast_channel_is_a_group_apart():
    gate, wide = normalized(image(), 1, "gate"), normalized(image(), 10, "wide")
    y = gate + wide
    manager = analysed(y)
    assert groups(manager, gate) != groups(manager, y) == groups(manager, wide)
    assert {one.slice.size for one in groups(manager, gate)[0].op_slices} == {1}
    assert manager.get_regularizer(op("gate/Conv2D")).regularization_vector.shape == [1]


def test_layers_that_share_their_gammas_are_grouped():
    with sn.variable_scope("shared", reuse=sn.AUTO_REUSE):
        once = normalized(image(), 3, "a")
        twice = normalized(once, 3, "a")
    manager = analysed(twice)
    assert manager.get_regularizer(once.op) is manager.get_regularizer(twice.op)


@pytest.mark.parametrize("other", [lambda: image(4), lambda: sn.identity(image(4)) + 3.0])
def test_channels_without_a_source_are_alive_and_free(other):
    joined = sn.concat([other(), normalized(image(), 2, "a")], 3)
    y = joined + joined
    manager, session = analysed(y), session_with(a=[0.25, 2])
    for tensor in (joined, y):
        assert penalties(session, manager, tensor) == [0, 0, 0, 0, 0.25, 2]
        assert alive(session, manager, tensor) == [True] * 4 + [False, True]


def test_a_concatenation_has_a_slice_for_each_input():
    a, b = normalized(image(), 2, "a"), normalized(image(), 2, "b")
    y = sn.identity(sn.concat([a, b], 3))
    apart, tied = analysed(y), analysed(y, a + b)
    assert groups(apart, y) == groups(apart, a) + groups(apart, b) != groups(apart, a) * 2
    assert groups(tied, y) == groups(tied, a) * 2 == groups(tied, b) * 2
    session = session_with(a=[1, 4], b=[3, 2])
    assert penalties(session, apart, y) == [1, 4, 3, 2]
    assert penalties(session, tied, y) == [3, 4, 3, 4]


def test_a_batch_norm_after_nested_concatenations_is_sliced_for_each_layer():
    parts = [slim.conv2d(image(), width, 3) for width in (1, 2, 1, 3, 1)]
    nested = [sn.concat(parts[:2], 3), sn.concat([sn.concat(parts[2:4], -1), parts[4]], 3)]
    y = slim.batch_norm(sn.concat(nested, 3), scale=True)
    manager, session = analysed(y), session_with({"BatchNorm/gamma": range(8)})
    assert sizes(manager, y) == [1, 2, 1, 3, 1]
    assert groups(manager, y) == [groups(manager, part)[0] for part in parts]
    assert len(set(groups(manager, y))) == 5
    assert penalties(session, manager, parts[3]) == [4, 5, 6]
    assert manager.get_op_group(morph.OpSlice(y.op, morph.Slice(0, 8))) is None


@pytest.mark.parametrize("n_outputs", [8, None])
@pytest.mark.parametrize("multiplier", [1, 2, 7])
def test_a_depthwise_channel_is_grouped_with_all_that_it_makes(multiplier, n_outputs):
    x = normalized(image(), 3, "a")
    y = slim.separable_conv2d(x, n_outputs, 3, depth_multiplier=multiplier, scope="b")
    depthwise = op("b/separable_conv2d/depthwise" if n_outputs else "b/depthwise").outputs[0]
    manager = analysed(y)
    wanted = [group for group in groups(manager, x) for _ in range(multiplier)]
    assert groups(manager, depthwise) == wanted
    assert (groups(manager, y) == wanted) == (n_outputs is None)
    found = penalties(session_with(a=[1, 2, 3]), manager, depthwise)
    assert found == np.repeat([1, 2, 3], multiplier).tolist()


def test_grouping_by_size_misses_the_order_of_a_gather():
    y = sn.gather(normalized(image(), 3, "a"), [2, 0, 1], axis=3)
    assert penalties(session_with(a=[1, 2, 3]), analysed(y), y) == [1, 2, 3]


@pytest.mark.parametrize("change", [slim.flatten, lambda x: sn.split(x, [2, 2], 3)[0] + 1.0])
def test_grouping_by_size_refuses_a_split_and_a_flatten(change):
    with pytest.raises(RuntimeError, match=r"could not handle ops: \['(split|Flatten)"):
        analysed(change(normalized(image(), 4, "a")), iteration_limit=100)


def test_grouping_indices_choose_the_inputs_to_group():
    a, b = normalized(image(), 3, "a"), normalized(image(), 3, "b")
    y = a * b
    manager = morph.OpRegularizerManager([y.op], loose_handlers(Mul=morph.GroupingOpHandler([1])))
    assert groups(manager, a) != groups(manager, y) == groups(manager, b)


def test_a_leaf_is_not_grouped_with_its_input():
    y = sn.tanh(normalized(image(), 3, "a")) + 1.0
    manager = morph.OpRegularizerManager([y.op], loose_handlers(Tanh=morph.LeafOpHandler()))
    assert manager.get_regularizer(y.op) is None


MOVES = {
    "flatten": lambda x: slim.flatten(x),
    "rows": lambda x: sn.reshape(x, [-1, x.shape[-1]]),
    "gather": lambda x: sn.gather(x, np.arange(x.shape[-1])[::-1][::2], axis=-1),
    "repeats": lambda x: sn.gather(x, [0, x.shape[-1] - 1, 0], axis=-1),
    "split": lambda x: sn.concat(sn.split(x, [1, -1], -1)[::-1], -1),
    "second part": lambda x: sn.nn.relu(sn.split(sn.concat([x, x], -1), [1, -1], -1)[1]),
    "halves": lambda x: sn.maximum(*sn.split(sn.tile(x, [1] * (len(x.shape) - 1) + [2]), 2, -1)),
    "slice": lambda x: sn.concat([x[..., 1:], x[..., :1]], -1),
    "pad": lambda x: sn.pad(x, [[0, 0]] * (len(x.shape) - 1) + [[1, 2]]),
    "unit axis": lambda x: sn.reduce_mean(sn.expand_dims(x, 1), 1),
    "stack": lambda x: sn.unstack(sn.stack([x, x], 1), axis=1)[1],
}


@given(st.lists(st.sampled_from(sorted(MOVES)), min_size=1, max_size=4))
def test_default_handlers_move_penalties_as_the_ops_move_values(names):
    sn.reset_default_graph()
    # Each channel's value is its gamma, so the network itself tells where the channels go.
    x = slim.batch_norm(sn.ones([1, 2, 2, 5]), scale=True, is_training=False, epsilon=0)
    for name in names:
        x = MOVES[name](x) if x.shape[-1] > 1 else x
    manager = morph.GammaFlopsRegularizer([x.op], 0.5).op_regularizer_manager
    session = session_with({"BatchNorm/gamma": [1, 2, 3, 4, 5]})
    values = session.run(x).reshape(-1, x.shape[-1])[0]
    regularizer = manager.get_regularizer(x.op)
    found = 0 if regularizer is None else session.run(regularizer.regularization_vector)
    np.testing.assert_allclose(found, values, atol=1e-3)


def test_a_sum_of_shifted_concatenations_ties_channels_in_a_ring():
    a, b = normalized(image(), 2, "a"), normalized(image(), 4, "b")
    y = sn.concat([a, b], 3) + sn.concat([b, a], 3)
    assert penalties(session_with(a=[1, 2], b=[9, 3, 4, 8]), analysed(y), y) == [9, 8] * 3


def test_slicing_after_the_analysis_keeps_the_regularizer():
    y = normalized(image(), 3, "a")
    manager = analysed(y)
    manager.slice_op(y.op, [1, 2])
    assert penalties(session_with(a=[1, 2, 3]), manager, y) == [1, 2, 3]


def test_only_ops_between_the_boundaries_are_analysed():
    a = normalized(image(), 3, "a")
    b = normalized(a, 3, "b")
    aside = normalized(sn.concat([a, b], 3), 3, "aside")
    manager = analysed(b, input_boundary=[a.op])
    assert {b.op, op("b/Conv2D")} <= manager.ops
    assert manager.ops.isdisjoint([a.op, op("a/Conv2D"), aside.op, op("concat")])
    assert manager.get_regularizer(a.op) is manager.get_regularizer(aside.op) is None
    assert manager.is_source_op(op("b/BatchNorm/FusedBatchNormV3"))
    assert manager.is_passthrough(b.op) and not manager.is_source_op(b.op)
    assert not manager.is_passthrough(op("b/Conv2D"))


def test_force_group_merges_the_groups_that_a_regex_finds():
    a = normalized(image(), 3, "conv1")
    b = normalized(a, 3, "conv2")
    c = normalized(b, 3, "conv3")
    manager = analysed(c, force_group=["conv2|conv3"])
    assert groups(manager, a) != groups(manager, b) == groups(manager, c)
    assert penalties(session_with(conv2=[1, 5, 1], conv3=[2, 2, 2]), manager, b) == [2, 5, 2]


def test_the_blacklist_takes_whole_groups():
    total = normalized(image(), 3, "conv1") + normalized(image(), 3, "conv2")
    y = normalized(total, 3, "conv3")
    manager = analysed(y, regularizer_blacklist=["conv1"])
    assert manager.get_regularizer(op("conv2/Conv2D")) is None
    assert manager.get_regularizer(y.op) is not None


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"force_group": "conv"}, TypeError, "force_group must be a list of regex."),
        ({"regularizer_blacklist": "conv"}, TypeError, "regularizer_blacklist must be a list of"),
        ({"force_group": ["conv3|concat"]}, ValueError, r"more than 1 OpSlice: \['concat'\]"),
        ({"force_group": ["conv2|conv3"]}, ValueError, r"ops with different sizes: \[.*\]"),
        ({"force_group": ["oops"]}, ValueError, "Regex 'oops' did not match any ops."),
        ({"force_group": ["("]}, ValueError, r"force_group: '\(' is not a regex"),
        (
            {"regularizer_blacklist": ["oops"]},
            ValueError,
            r"^Blacklist regex never used: 'oops'\.$",
        ),
        ({"iteration_limit": 0}, RuntimeError, "OpRegularizerManager could not handle ops:"),
        ({"iteration_limit": 3}, RuntimeError, r"handle ops: \[.*conv3.*iteration_limit=3"),
        ({"input_boundary": ["conv1"]}, TypeError, "input_boundary must be a list of ops"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    parts = [normalized(image(), 5, scope) for scope in ("conv1", "conv2")]
    y = normalized(sn.concat(parts, 3), 10, "conv3")
    with pytest.raises(error, match=message):
        analysed(y, **options)


def test_the_outputs_are_a_list_of_ops():
    y = normalized(image(), 3, "a")
    for wrong in (y, y.op, [y]):
        with pytest.raises(TypeError, match=r"list of ops, such as \[logits.op\]"):
            morph.OpRegularizerManager(wrong)


class Recorder(morph.OpHandler):
    def __init__(self, log, is_source_op=False, action=None):
        self.log, self.is_source_op, self.action = log, is_source_op, action

    def assign_grouping(self, op, op_reg_manager):
        self.log.append(op.name)
        if self.action:
            self.action(op_reg_manager)


@pytest.mark.parametrize(
    ("calls", "order"),
    [
        ([("process_ops", "abc")], "cba"),
        ([("process_ops", "abc"), ("process_ops", "ab")], "cba"),
        ([("process_ops", "a"), ("process_ops_last", "bc")], "abc"),
        ([("process_ops", "a"), ("process_ops_last", "bc"), ("process_ops_last", "ab")], "abc"),
        ([("process_ops", "az"), ("process_ops_last", "z")], "a"),
    ],
)
def test_the_work_list_is_a_stack_without_repeats(calls, order):
    def queue(manager):
        for method, names in calls:
            getattr(manager, method)([op(name) for name in names])

    source, log = sn.tanh(image()), []
    outputs = [sn.identity(source, name).op for name in "abcz"]
    handlers = {"Tanh": Recorder([], True, queue), "Identity": Recorder(log)}
    morph.OpRegularizerManager(outputs[:3], handlers)
    assert "".join(log) == order


def test_sources_are_handled_from_the_input_on():
    a, b = normalized(image(), 3, "a"), normalized(image(), 3, "b")
    y, log = normalized(a + b, 3, "c"), []
    normalized(a, 3, "z")
    morph.OpRegularizerManager([y.op], {"FusedBatchNormV3": Recorder(log, True)})
    assert [name[0] for name in log] == ["a", "b", "c"]


def test_a_handler_that_waits_for_ever_meets_the_iteration_limit():
    y, log = sn.tanh(image()), []
    stuck = Recorder(log, True, lambda manager: manager.process_ops_last([y.op]))
    with pytest.raises(RuntimeError, match=r"could not handle ops: \['Tanh \(Tanh\)'\]"):
        morph.OpRegularizerManager([y.op], {"Tanh": stuck}, iteration_limit=50)
    assert len(log) == 50


def test_a_passthrough_handler_may_leave_the_grouping_to_its_input():
    handler = Recorder([])
    handler.is_passthrough = True
    y = sn.tanh(normalized(image(), 2, "a"))
    manager = morph.OpRegularizerManager([y.op], loose_handlers(Tanh=handler))
    assert penalties(session_with(a=[3, 4]), manager, y) == [3, 4]


def test_a_deep_residual_network_takes_one_visit_for_each_op():
    x = y = slim.batch_norm(image(), scale=True)
    for _ in range(3000):
        y = y + sn.tanh(y)
    manager = analysed(y, iteration_limit=6010)
    assert manager.get_regularizer(y.op) is manager.get_regularizer(x.op)
