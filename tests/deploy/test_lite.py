"""The converter, the interpreter and freezing, as TensorFlow 1 programs call them."""

import numpy as np
import pytest

import slimnet as sn
from slimnet._formats import tflite
from tests.deploy import workflow
from tests.deploy.networks import assert_close, invoked, model_and_examples, resnet


def interpreter_of(name, folder, stateful=False, **options):
    model, x = model_and_examples(name)
    model.export(folder / "net.tflite", stateful=stateful)
    interpreter = sn.lite.Interpreter(folder / "net.tflite", **options)
    ends = (*interpreter.get_input_details(), *interpreter.get_output_details())
    return interpreter, *(details["index"] for details in ends), model, x


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_trained_stack_of_lstms_gives_its_answers_in_the_interpreter(is_dynamic, tmp_path):
    content, rows, expected = workflow.converted(is_dynamic, tmp_path)
    assert_close(invoked(sn.lite.Interpreter(model_content=content), rows), expected)
    types = [operator.type for operator in tflite.decode(content).subgraphs[0].operators]
    assert types.count("UNIDIRECTIONAL_SEQUENCE_LSTM") == 4


def test_a_stateful_lstm_goes_on_from_its_state_until_it_is_reset(tmp_path):
    interpreter, first, last, model, x = interpreter_of("lstm", tmp_path, True, num_threads=1)
    interpreter.resize_tensor_input(first, [1, 1, 3])
    interpreter.allocate_tensors()
    for _ in range(2):
        for step in range(5):
            interpreter.set_tensor(first, x[:1, step : step + 1])
            interpreter.invoke()
            interpreter.allocate_tensors()
        assert_close(interpreter.get_tensor(last), model.predict(x[:1]))
        interpreter.reset_all_variables()


@pytest.mark.parametrize(
    ("name", "ending", "cause"),
    [
        ("gru", ".tflite", "only the state of an LSTM"),
        ("bidirectional", ".tflite", "runs forwards"),
        ("learned state", ".tflite", "first state must be zero"),
        ("resnet", ".tflite", "has none"),
        ("lstm", ".onnx", "only a .tflite"),
    ],
)
def test_a_state_that_a_file_cannot_keep_is_refused(name, ending, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        model_and_examples(name)[0].export(tmp_path / f"net{ending}", stateful=True)


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize("stateful", [False, True])
def test_a_converted_lstm_remembers_the_last_call_only_if_asked(stateful, batch_size):
    x, steps = sn.placeholder(sn.float32, [batch_size, 2, 3]), np.ones((2, 2, 3), np.float32)
    y = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(4), x, dtype=sn.float32)[0]
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        converter = sn.lite.TFLiteConverter.from_session(session, [x], [y])
        expected = session.run(y, {x: steps[:1]})
    converter.stateful = stateful
    first, second = invoked(sn.lite.Interpreter(model_content=converter.convert()), steps)
    assert_close(first, expected[0])
    assert np.allclose(first, second) != stateful


@pytest.mark.parametrize("name", ["lstm", "gru", "unet", "gated pixels", "class token"])
def test_the_interpreter_resizes_each_kind_of_layer(name, tmp_path):
    interpreter, *_, model, x = interpreter_of(name, tmp_path)
    for batch in (x, x[:1], x):
        assert_close(
            interpreter.get_signature_runner()(input=batch)["output"], model.predict(batch)
        )


def test_a_resized_batch_gives_each_example_its_answer(tmp_path):
    interpreter, first, last, model, x = interpreter_of("mobile", tmp_path)
    with pytest.raises(RuntimeError, match="strict"):
        interpreter.resize_tensor_input(first, (1, 8, 6, 4), strict=True)
    assert_close(interpreter.get_signature_runner()(input=x)["output"], model.predict(x))
    assert interpreter.get_output_details()[0]["shape"].tolist() == [3, 3]
    interpreter.tensor(first)()[...] = x[::-1]
    interpreter.invoke()
    assert_close(interpreter.get_tensor(last), model.predict(x[::-1]))


def test_inputs_and_outputs_are_copies(tmp_path):
    interpreter, first, last, model, x = interpreter_of("resnet", tmp_path)
    interpreter.allocate_tensors()
    given = x[:1].copy()
    interpreter.set_tensor(first, given)
    given[...] = 0
    interpreter.invoke()
    interpreter.get_tensor(last)[...] = 0
    assert_close(interpreter.get_tensor(last), model.predict(x[:1]))


def test_misuse_of_the_interpreter_is_explained(tmp_path):
    interpreter, first, last, _, x = interpreter_of("resnet", tmp_path)
    with pytest.raises(RuntimeError, match="allocate_tensors"):
        interpreter.invoke()
    interpreter.allocate_tensors()
    for index, value in ((first, x), (first, x[:1].astype(float)), (last, x), (-1, x), (999, x)):
        with pytest.raises(ValueError, match=f"tensor {index}"):
            interpreter.set_tensor(index, value)
    with pytest.raises(ValueError, match="exactly one"):
        sn.lite.Interpreter()


def test_inner_tensors_are_kept_on_request(tmp_path):
    options = {"experimental_preserve_all_tensors": True}
    interpreter, *_, x = interpreter_of("resnet", tmp_path, **options)
    invoked(interpreter, x[:1])
    (index,) = (d["index"] for d in interpreter.get_tensor_details() if d["name"] == "stem/Relu")
    expected = sn.load(tmp_path / "net.tflite", outputs="stem/Relu").predict(x[:1])
    assert_close(interpreter.get_tensor(index), expected)


def test_the_converter_takes_several_inputs_and_outputs():
    a, b = (sn.placeholder(sn.float32, [None, 2], name=name) for name in "ab")
    outputs = [sn.add(a, b * sn.Variable(3.0), name="sum"), sn.identity(a, name="same")]
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        converter = sn.lite.TFLiteConverter.from_session(session, [a, b], outputs)
    run = sn.lite.Interpreter(model_content=converter.convert()).get_signature_runner()
    found = run(a=np.float32([[1, 2]]), b=np.float32([[10, 20]]))
    assert {k: y.tolist() for k, y in found.items()} == {"sum": [[31, 62]], "same": [[1, 2]]}
    with pytest.raises(AttributeError):
        converter.quantized_input_stats = {}


def test_the_converter_takes_an_open_input_that_the_graph_allows_only_one_example_in():
    x = sn.placeholder(sn.float32, [None, 2])
    y = sn.reshape(x, [1, 2]) + sn.fill(sn.shape(x), 3.0)
    content = sn.lite.toco_convert(y.graph.as_graph_def(), [x], [y])
    assert invoked(sn.lite.Interpreter(model_content=content), np.float32([[1, 2]])).tolist() == [
        [4, 5]
    ]


def test_the_converter_reads_a_frozen_file(tmp_path):
    model, x = model_and_examples("resnet")
    model.export(tmp_path / "net.pb")
    converter = sn.lite.TFLiteConverter.from_frozen_graph(
        tmp_path / "net.pb", ["input"], ["output"]
    )
    assert_close(
        invoked(sn.lite.Interpreter(model_content=converter.convert()), x), model.predict(x)
    )


def test_the_converter_says_what_it_cannot_convert():
    x, rate = sn.placeholder(sn.float32, [1, 2]), sn.placeholder(sn.float32, [], name="rate")
    for y, cause in (
        (x * sn.Variable(1.0), "convert_variables_to_constants"),
        (x * rate, "'rate'"),
        (sn.nn.dropout(x, 0.5), "DropoutMask"),
        (sn.where(x > 0), "Where"),
    ):
        with pytest.raises(ValueError, match=cause):
            sn.lite.toco_convert(y.graph.as_graph_def(), [x], [y])


@pytest.mark.parametrize("is_training", [False, True])
def test_optimizing_keeps_names_and_values_and_folds_stored_statistics(is_training):
    x, fed = sn.placeholder(sn.float32, [None, 7, 6, 4], name="x"), model_and_examples("resnet")[1]
    with (
        sn.slim.arg_scope([sn.slim.batch_norm], is_training=is_training),
        sn.slim.arg_scope([sn.slim.dropout], is_training=False),
    ):
        y = sn.identity(resnet(x), name="y")
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        expected = session.run(y, {x: fed})
        frozen = sn.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    lean = sn.graph_util.optimize_for_inference(frozen, ["x"], ["y"], sn.float32.as_datatype_enum)
    types = [node.op for node in lean.node]
    assert ("FusedBatchNormV3" in types, types.count("Identity")) == (is_training, 1)
    with sn.Session(graph=sn.Graph()) as session:
        sn.import_graph_def(lean, name="")
        assert_close(session.run("y:0", {"x:0": fed}), expected)


def test_freezing_converts_the_chosen_variables_and_needs_their_values():
    sn.add(sn.Variable(1.0, name="a"), sn.Variable(2.0, name="b"), name="y")
    convert = sn.graph_util.convert_variables_to_constants
    with sn.Session() as session:
        with pytest.raises(sn.errors.FailedPreconditionError):
            convert(session, session.graph_def, ["y"])
        session.run(sn.global_variables_initializer())
        for lists in ((["a"], None), (None, ["b"])):
            types = {n.name: n.op for n in convert(session, session.graph_def, ["y"], *lists).node}
            assert (types["a"], types["b"]) == ("Const", "VariableV2")
        with pytest.raises(ValueError, match="'z'"):
            convert(session, session.graph_def, ["z"])


@pytest.mark.parametrize("name", ["unet", "lstm", "siamese", "layout"])
def test_every_tensor_has_a_name_of_its_own_for_other_tools_to_go_by(name, tmp_path):
    names = [details["name"] for details in interpreter_of(name, tmp_path)[0].get_tensor_details()]
    assert all(names) and len(set(names)) == len(names)
