"""TensorFlow 1's way from a stack of LSTM cells in training to a TensorFlow Lite file."""

import numpy as np

import slimnet as sn

N_STEPS, N_FEATURES, N_CLASSES = 8, 8, 10


def classifier(is_dynamic):
    cell = sn.lite.TFLiteLSTMCell
    stack = sn.nn.rnn_cell.MultiRNNCell([
        cell(12, use_peepholes=True, forget_bias=0, name="first"),
        cell(12, num_proj=9, name="second"),
        cell(6, use_peepholes=True, num_proj=7, forget_bias=0.5, name="third"),
        cell(12, name="fourth"),
    ])  # fmt: skip
    weights, bias = (
        sn.Variable(sn.random_normal(s, seed=1)) for s in ([12, N_CLASSES], [N_CLASSES])
    )
    x = sn.placeholder(sn.float32, [None, N_STEPS, N_FEATURES], name="rows")
    if is_dynamic:
        steps = sn.unstack(sn.nn.dynamic_rnn(stack, x, dtype=sn.float32)[0], axis=1)
    else:
        steps = sn.nn.static_rnn(stack, sn.unstack(x, N_STEPS, 1), dtype=sn.float32)[0]
    logits = sn.matmul(steps[-1], weights) + bias
    return x, logits, sn.nn.softmax(logits, name="classes")


def converted(is_dynamic, folder):
    """Train, restore into a new graph, freeze and convert; return the file, examples, answers."""
    (images, labels), _ = sn.datasets.digits()
    rows, labels = images[:16, ..., 0], labels[:16].astype(np.int64)
    sn.set_random_seed(0)
    x, logits, classes = classifier(is_dynamic)
    losses = sn.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    step = sn.train.AdamOptimizer(0.05).minimize(sn.reduce_mean(losses))
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        for _ in range(10):
            session.run(step, {x: rows})
        expected = session.run(classes, {x: rows})
        prefix = sn.train.Saver().save(session, str(folder / "lstm"))

    sn.reset_default_graph()
    _, _, classes = classifier(is_dynamic=False)
    with sn.Session() as session:
        sn.train.Saver().restore(session, prefix)
        frozen = sn.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["classes"]
        )

    sn.reset_default_graph()
    single = sn.placeholder(sn.float32, [1, N_STEPS, N_FEATURES], name="one_example")
    sn.import_graph_def(frozen, name="", input_map={"rows": single})
    graph_def = sn.lite.convert_op_hints_to_stubs(graph_def=single.graph.as_graph_def())
    graph_def = sn.graph_util.optimize_for_inference(
        graph_def, ["one_example"], ["classes"], [sn.float32.as_datatype_enum]
    )
    # `classes` belongs to a graph that is gone.
    return (
        sn.lite.toco_convert(graph_def, [single], [classes], allow_custom_ops=False),
        rows,
        expected,
    )
