"""Optimizers, checkpoints, summaries and the loop, against TensorFlow, TF-Slim and TensorBoard."""

import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import slimnet as sn
from slimnet._formats import checkpoint
from tests.oracles.twins import tf, tf_slim


@contextmanager
def session_of(library):
    with library.Graph().as_default(), library.Session() as session:
        yield session


def all_values(library, session):
    return session.run({variable.op.name: variable for variable in library.global_variables()})


def assert_close(ours, theirs, tolerance):
    assert ours.keys() == theirs.keys()
    for name, value in theirs.items():
        assert ours[name].dtype == value.dtype, name
        np.testing.assert_allclose(ours[name], value, tolerance, tolerance, err_msg=name)


def assert_same_bits(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        a, b = (np.asarray(x[name], object if "text" in name else None) for x in (ours, theirs))
        assert (a.dtype, a.shape) == (b.dtype, b.shape), name
        assert a.tolist() == b.tolist() if a.dtype == object else a.tobytes() == b.tobytes(), name


OPTIMIZERS = [
    ("GradientDescentOptimizer", {}),
    ("MomentumOptimizer", {"momentum": 0.9}),
    ("MomentumOptimizer", {"momentum": 0.9, "use_nesterov": True}),
    ("AdamOptimizer", {}),
    ("AdagradOptimizer", {}),
    ("RMSPropOptimizer", {}),
    ("RMSPropOptimizer", {"momentum": 0.5, "centered": True, "epsilon": 0.1}),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_variables_and_slots_match_by_name_after_a_hundred_steps(name, options, dtype):
    def trained(library):
        rng = np.random.default_rng(0)
        with session_of(library) as session, library.variable_scope("outer"):
            x = library.Variable(rng.normal(size=(5, 7)).astype(dtype), name="x")
            goal, step = library.placeholder(dtype, [5, 7]), library.train.create_global_step()
            rate = library.train.exponential_decay(0.05, step, 30, 0.5)
            update = getattr(library.train, name)(rate, **options).minimize((x - goal) ** 2, step)
            with library.control_dependencies([update]):
                fresh = library.identity(x.read_value(), "fresh")
            averages = [
                library.train.ExponentialMovingAverage(0.9, zero_debias=True).apply([fresh]),
                library.train.ExponentialMovingAverage(0.9, step, name="Capped").apply([x]),
            ]
            session.run(library.global_variables_initializer())
            for _ in range(100):
                session.run(averages[0], {goal: rng.normal(size=(5, 7))})
                session.run(averages[1])
            return all_values(library, session)

    assert_close(trained(sn), trained(tf), 1e-5)


SCHEDULES = [
    ("exponential_decay", 7, 0.5, True),
    ("natural_exp_decay", 7, 0.5),
    ("natural_exp_decay", 7, 0.5, True),
    ("inverse_time_decay", 7, 0.5),
    ("polynomial_decay", 7),
    ("polynomial_decay", 8, 0.1, 0.5, True),
    ("cosine_decay", 7),
    ("cosine_decay_restarts", 4),
    ("cosine_decay_restarts", 4, 1.0, 0.5, 0.1),
    ("linear_cosine_decay", 7),
]


def test_schedules_and_clipping_match():
    def values(library):
        with session_of(library) as session:
            step, train = library.placeholder("int64", []), library.train
            tensors = [getattr(train, name)(0.5, step, *rest) for name, *rest in SCHEDULES]
            tensors.append(train.piecewise_constant(step, [3, 9], [0.3, 0.2, 0.1]))
            x = library.cast(step, "float32") * np.float32([[0.1, 0.2], [0.0, -0.5]])
            tensors += [library.clip_by_norm(x, 2.0), library.clip_by_norm(x, 2.0, [1])]
            tensors += library.clip_by_global_norm([x, x + 1], 3.0)[0]
            runs = [session.run(tensors, {step: t}) for t in range(25)]
            return [np.concatenate(run, axis=None) for run in runs]

    np.testing.assert_allclose(values(sn), values(tf), 1e-5, 1e-6)


def assorted_variables(library, seed):
    rng = np.random.default_rng(seed)
    for dtype in ("float32", "float64", "int8", "uint8", "int16", "int32", "int64"):
        library.Variable(np.frombuffer(rng.bytes(48), dtype).reshape(3, -1), name=f"a/{dtype}")
    library.Variable(rng.random(9) < 0.5, name="flags")
    library.Variable(np.zeros((0, 3), "f"), name="empty")
    library.Variable(rng.normal(), name="Scalar")
    library.Variable(["", f"seed {seed}" * 40], name="text")
    for axis, name in enumerate(["rows", "columns"]):
        partitioner = library.fixed_size_partitioner(2 + seed, axis)
        library.get_variable(name, [200, 70], partitioner=partitioner)


def whole_values(library, session):
    values = all_values(library, session)
    for axis, name in enumerate(["rows", "columns"]):
        parts = [values.pop(key) for key in list(values) if key.startswith(name)]
        values[name] = np.concatenate(parts, axis)
    return values


@pytest.mark.parametrize("direction", ["to TensorFlow", "from TensorFlow"])
def test_a_checkpoint_crosses_over_bit_for_bit_into_another_partition(tmp_path, direction):
    writer, reader = (sn, tf) if direction == "to TensorFlow" else (tf, sn)
    with session_of(writer) as session:
        assorted_variables(writer, seed=0)
        saver = writer.train.Saver()
        for _ in range(2):
            session.run(writer.global_variables_initializer())
            saver.save(session, str(tmp_path / "model"), 5)
        saved = whole_values(writer, session)
    with session_of(reader) as session:
        assorted_variables(reader, seed=1)
        reader.train.Saver().restore(session, reader.train.latest_checkpoint(str(tmp_path)))
        assert_same_bits(whole_values(reader, session), saved)
    assert sn.train.list_variables(tmp_path) == tf.train.list_variables(str(tmp_path))


def test_tensorflow_reads_the_interim_state_of_a_replaced_checkpoint(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    checkpoint.write_checkpoint(tmp_path / "m", {"x": np.zeros(2)})
    monkeypatch.setattr(checkpoint, "_publish_copy", interrupt)
    with pytest.raises(KeyboardInterrupt):
        checkpoint.write_checkpoint(tmp_path / "m", {"x": np.ones(3)})
    np.testing.assert_array_equal(tf.train.load_variable(str(tmp_path / "m"), "x"), np.ones(3))


def test_shards_and_an_index_of_many_blocks_are_read(tmp_path):
    values = {f"{n}/{'long/' * 60}{n}": np.float16([n, 1]) for n in range(2000)}
    prefixes = [str(tmp_path / f"part{shard}") for shard in range(3)]
    with session_of(tf) as session:
        for shard, prefix in enumerate(prefixes):
            names = list(values)[shard::3]
            tensors = tf.unstack(np.stack([values[name] for name in names]))
            session.run(
                tf.raw_ops.SaveV2(
                    prefix=prefix,
                    tensor_names=names,
                    shape_and_slices=[""] * len(names),
                    tensors=tensors,
                )
            )
        merged = str(tmp_path / "m")
        session.run(
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=prefixes, destination_prefix=merged, delete_old_dirs=False
            )
        )
    assert (tmp_path / "m.data-00002-of-00003").exists()
    assert (tmp_path / "m.index").stat().st_size > 2 * 2**18
    reader = sn.train.NewCheckpointReader(merged)
    assert_same_bits({x: reader.get_tensor(x) for x in reader.get_variable_to_shape_map()}, values)


def test_a_checkpoint_of_tensorflow_2_is_read_by_key_and_restored_by_name(tmp_path):
    with session_of(tf) as session:
        kernel = tf.Variable([[1.0, 2.0]], name="dense/kernel", use_resource=True)
        session.run(kernel.initializer)
        prefix = tf.train.Checkpoint(net=tf.train.Checkpoint(w=kernel)).save(
            f"{tmp_path}/c", session
        )
    theirs = tf.train.NewCheckpointReader(prefix)
    for name, _ in sn.train.list_variables(tmp_path):
        np.testing.assert_equal(sn.train.load_variable(tmp_path, name), theirs.get_tensor(name))
    with session_of(sn) as session:
        kernel = sn.Variable([[0.0, 0.0]], name="dense/kernel")
        sn.train.Saver().restore(session, prefix)
        np.testing.assert_array_equal(kernel.eval(), [[1, 2]])


def test_summaries_equal_tensorflows():
    def merged(library):
        with session_of(library) as session, library.name_scope("tower"):
            library.summary.scalar("a loss:0", 0.0)
            library.summary.scalar("count", 3, family="sizes")
            library.summary.histogram("spread", [-1e25, -2.0, 0.0, 0.0, 1e-13, 0.5, 0.51, 2.0**40])
            library.summary.histogram("nothing", np.zeros(0))
            return tf.Summary.FromString(session.run(library.summary.merge_all()))

    assert merged(sn) == merged(tf)


def slim_training(library, slim, logdir, n_steps):
    rng = np.random.default_rng(0)
    images, labels = rng.normal(size=(8, 6, 6, 2)).astype("f"), rng.integers(0, 3, 8)
    with library.Graph().as_default():
        x = slim.conv2d(library.constant(images), 4, 3, normalizer_fn=slim.batch_norm)
        logits = slim.fully_connected(slim.flatten(x), 3, activation_fn=None)
        loss = library.losses.sparse_softmax_cross_entropy(labels, logits)
        library.summary.scalar("loss", loss)
        op = slim.learning.create_train_op(
            loss,
            library.train.AdamOptimizer(0.01, epsilon=1e-3),
            clip_gradient_norm=0.5,
            gradient_multipliers={"fully_connected/biases": 3},
            summarize_gradients=True,
        )
        # TensorFlow's timers are threads, which fail unless eager mode is off for the process.
        no_timers = {"save_interval_secs": 0, "save_summaries_secs": 0}
        options = {"trace_every_n_steps": 5} if library is sn else no_timers
        return slim.learning.train(op, str(logdir), number_of_steps=n_steps, **options)


def stored(folder):
    return {x: sn.train.load_variable(folder, x) for x, _ in sn.train.list_variables(folder)}


def test_each_library_resumes_the_others_training_to_the_same_result(tmp_path, monkeypatch):
    # TF-Slim looks for this where older versions of TensorFlow had it.
    monkeypatch.setattr(tf_slim.learning.ops, "IndexedSlices", tf.IndexedSlices, raising=False)
    slim_training(tf, tf_slim, tmp_path / "theirs", 2)
    shutil.copytree(tmp_path / "theirs", tmp_path / "mixed")
    expected = slim_training(tf, tf_slim, tmp_path / "theirs", 14)
    slim_training(sn, sn.slim, tmp_path / "mixed", 12)
    assert slim_training(tf, tf_slim, tmp_path / "mixed", 14) == pytest.approx(expected, 1e-4)
    assert_close(stored(tmp_path / "mixed"), stored(tmp_path / "theirs"), 1e-4)


def test_tensorboard_reads_the_scalars_histograms_graph_and_traces_of_a_resumed_run(tmp_path):
    for n_steps in (3, 8):
        slim_training(sn, sn.slim, tmp_path, n_steps)
    board = EventAccumulator(str(tmp_path), size_guidance={"histograms": 0}).Reload()
    losses = board.Scalars("loss")
    assert [event.step for event in losses] == [0, 3, 8]
    assert losses[0].value > losses[1].value > losses[2].value
    assert board.Histograms("summarize_grads/Conv/weights_gradient")[0].histogram_value.num == 72
    assert {"Conv/Conv2D", "global_step"} <= {node.name for node in board.Graph().node}
    steps = board.RunMetadata("run_metadata-6").step_stats.dev_stats[0].node_stats
    assert sum(step.all_end_rel_nanos for step in steps if step.node_name.startswith("Conv/")) > 0


def test_streaming_metrics_match():
    def values(library, slim):
        rng = np.random.default_rng(0)
        with session_of(library) as session:
            a, b = (library.placeholder("int32", [None, 3]) for _ in range(2))
            weights = library.placeholder("float32", [None])
            metrics = [
                slim.metrics.streaming_accuracy(a, b),
                slim.metrics.streaming_accuracy(a, b, weights),
                slim.metrics.streaming_mean(a, 2.0),
            ]
            session.run(library.local_variables_initializer())
            for n in (1, 5, 3):
                feeds = dict(zip([a, b], rng.integers(0, 2, (2, n, 3)), strict=True))
                session.run([update for _, update in metrics], feeds | {weights: rng.random(n)})
            return session.run([value for value, _ in metrics])

    np.testing.assert_allclose(values(sn, sn.slim), values(tf, tf_slim), 1e-6)
