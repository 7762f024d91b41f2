import threading

import numpy as np
import pytest

import slimnet as sn
from slimnet import debug, slim


def dumps(root):
    return [debug.DebugDumpDir(path) for path in sorted(root.glob("run_*"))]


def value(dump, name):
    (array,) = dump.get_tensors(name, 0, "DebugIdentity")
    return array


def test_tensors_that_a_plan_fuses_away_are_dumped_under_their_names(tmp_path):
    x = sn.placeholder(sn.float32, [None, 3], name="x")
    y = slim.fully_connected(x, 4, biases_initializer=sn.ones_initializer(), scope="fc")
    inputs = np.random.default_rng(0).normal(0, 3, (5, 3))
    with debug.DumpingDebugWrapperSession(sn.Session(), tmp_path) as session:
        session.run(sn.global_variables_initializer())
        result = y.eval({x: inputs})
        assert "MatMul+bias+clip" in session.explain(y, {x: inputs})
    dump = dumps(tmp_path)[1]
    product = value(dump, "x") @ value(dump, "fc/weights")
    np.testing.assert_allclose(value(dump, "fc/MatMul"), product, atol=1e-5)
    np.testing.assert_allclose(value(dump, "fc/BiasAdd"), product + 1, atol=1e-5)
    np.testing.assert_array_equal(value(dump, "fc/Relu"), result)
    assert dump.node_op_type("fc/Relu") == "Relu" and dump.node_inputs("fc/Relu") == ["fc/BiasAdd"]
    assert dump.size == len(dump.nodes()) and not dump.node_exists("init")
    with pytest.raises(ValueError, match="fc/Relu:1"):
        dump.get_tensors("fc/Relu", 1, "DebugIdentity")


def test_dumping_does_not_change_the_training_of_a_convolutional_network(tmp_path):
    sn.set_random_seed(0)
    x = slim.conv2d(sn.random_normal([4, 5, 5, 2]), 3, 3, normalizer_fn=slim.batch_norm)
    loss = sn.reduce_mean(slim.dropout(slim.max_pool2d(x, 2)) ** 2)
    op = slim.learning.create_train_op(loss, sn.train.AdamOptimizer(0.1))
    losses = [
        slim.learning.train(op, None, number_of_steps=3, session_wrapper=wrapper)
        for wrapper in (None, lambda session: debug.DumpingDebugWrapperSession(session, tmp_path))
    ]
    assert losses[0] == pytest.approx(losses[1], 1e-4)


def test_a_failed_run_is_dumped_up_to_the_failure_and_shows_the_first_nan(tmp_path):
    x, count = sn.placeholder(sn.float32, [2]), sn.Variable(0)
    checked = sn.check_numerics(2 * sn.sqrt(x - 1, name="root"), "bad", name="check")
    session = debug.DumpingDebugWrapperSession(sn.Session(), tmp_path)
    count.load(0, session)
    with pytest.raises(sn.errors.InvalidArgumentError, match="bad"):
        session.run([checked + 1, count.assign_add(1)], {x: [0, 5]})
    (dump,) = dumps(tmp_path)
    assert [datum.tensor_name for datum in dump.find(debug.has_inf_or_nan, 1)] == ["root:0"]
    assert len(dump.find(debug.has_inf_or_nan)) == 2
    assert session.run(count) == 0


def test_only_the_branch_that_is_taken_is_dumped(tmp_path):
    x = sn.placeholder(sn.float32, [])
    y = sn.cond(x > 0, lambda: sn.sqrt(x, name="root"), lambda: sn.negative(x, name="flip"))
    session = debug.DumpingDebugWrapperSession(sn.Session(), tmp_path)
    fetches = [y, *sn.gradients(y, x)]
    assert [session.run(fetches, {x: fed}) for fed in (4, -3)] == [[2, 0.25], [3, -1]]
    names = [{datum.node_name for datum in dump.dumped_tensor_data} for dump in dumps(tmp_path)]
    assert [found & {"cond/root", "cond/flip"} for found in names] == [{"cond/root"}, {"cond/flip"}]


def test_a_watch_function_and_a_thread_filter_narrow_the_dump(tmp_path):
    y = sn.exp(sn.exp(sn.constant(0.0, name="kept/zero"), name="kept/first"), name="second")
    watch = debug.WatchOptions(node_name_regex_allowlist="kept", op_type_regex_allowlist="Exp")
    session = debug.DumpingDebugWrapperSession(sn.Session(), tmp_path, lambda *_: watch, "Main")
    thread = threading.Thread(target=session.run, args=[y])
    thread.start()
    thread.join()
    session.run(y)
    (dump,) = dumps(tmp_path)
    assert [datum.watch_key for datum in dump.dumped_tensor_data] == ["kept/first:0:DebugIdentity"]


def test_a_used_root_and_a_damaged_dump_are_refused(tmp_path):
    debug.DumpingDebugWrapperSession(sn.Session(), tmp_path).run(sn.constant(1))
    with pytest.raises(ValueError, match="empty folder"):
        debug.DumpingDebugWrapperSession(sn.Session(), tmp_path)
    (path,) = tmp_path.glob("*/nodes.json")
    whole = path.read_bytes()
    for damaged in (whole[:-3], whole.replace(b'"inputs": []', b'"inputs": 5'), b"[" * 100_000):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"nodes\.json is damaged"):
            dumps(tmp_path)


def test_a_trace_has_the_prologue_only_when_it_ran_and_needs_a_level():
    x, weights = sn.placeholder(sn.float32, [2]), sn.Variable([1.0, 2.0])
    y, session = sn.multiply(x, sn.exp(weights), name="product"), sn.Session()
    session.run(weights.initializer)

    def traced(level):
        metadata = sn.RunMetadata()
        session.run(y, {x: [1, 1]}, sn.RunOptions(trace_level=level), metadata)
        return [
            step.node_name for part in metadata.step_stats.dev_stats for step in part.node_stats
        ]

    assert [traced(level) for level in (3, 1, 0)] == [["Exp", "product"], ["product"], []]
    with pytest.raises(TypeError, match="RunOptions"):
        session.run(y, {x: [1, 1]}, options={"trace_level": 3})
