"""LiteRT runs the files that we write."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import slimnet as sn
from tests.deploy import workflow
from tests.deploy.networks import NETWORKS, assert_close, invoked, model_and_examples
from tests.oracles.runtimes import KERNELS, assert_runs_as_predict, in_litert


def assert_litert_agrees(model, x, folder):
    assert_runs_as_predict(model, x, folder / "net.tflite")


@pytest.mark.parametrize("name", NETWORKS)
def test_litert_gives_what_predict_gives(name, tmp_path):
    assert_litert_agrees(*model_and_examples(name), tmp_path)


@pytest.mark.parametrize("name", ["resnet", "mobile", "unet", "static lstms"])
def test_litert_runs_a_pruned_model(name, tmp_path):
    model, x = model_and_examples(name)
    assert_litert_agrees(model.prune({list(model.widths)[1]: [0, 2]}), x, tmp_path)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_litert_runs_a_converted_stack_of_lstms(is_dynamic, tmp_path):
    content, rows, expected = workflow.converted(is_dynamic, tmp_path)
    assert_close(invoked(Interpreter(model_content=content), rows), expected)


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_stateful_file_takes_a_sequence_step_by_step(kernels, tmp_path):
    model, x = model_and_examples("lstm")
    model.export(tmp_path / "net.tflite", stateful=True)
    interpreter = Interpreter(str(tmp_path / "net.tflite"), experimental_op_resolver_type=kernels)
    interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], [1, 1, 3])
    for example in x:
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        assert_close(invoked(interpreter, example[:, None])[-1:], model.predict(example[None]))


@pytest.mark.parametrize("name", NETWORKS)
def test_onnx_runtime_gives_what_predict_gives(name, tmp_path):
    assert_runs_as_predict(*model_and_examples(name), tmp_path / "net.onnx")


@pytest.mark.parametrize("first", [0, 0.5])
def test_an_lstm_for_one_batch_size_starts_afresh_at_each_call(first):
    x, steps = sn.placeholder(sn.float32, [2, 4, 3]), np.ones((2, 4, 3), np.float32)
    state = sn.nn.rnn_cell.LSTMStateTuple(*[sn.fill([2, 5], float(first))] * 2)
    y = sn.nn.dynamic_rnn(sn.nn.rnn_cell.LSTMCell(5), x, initial_state=state)[0]
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        content = sn.lite.TFLiteConverter.from_session(session, [x], [y]).convert()
        for _, (found,) in in_litert(content, [[steps]]):
            assert_close(found, session.run(y, {x: steps}))


def test_a_transposed_convolution_has_a_version_that_the_gpu_delegate_takes(tmp_path):
    model_and_examples("unet")[0].export(tmp_path / "net.tflite")
    codes = schema.ModelT.InitFromPackedBuf((tmp_path / "net.tflite").read_bytes()).operatorCodes
    assert [c.version for c in codes if c.builtinCode == schema.BuiltinOperator.TRANSPOSE_CONV] == [
        3
    ]
