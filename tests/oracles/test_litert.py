"""LiteRT runs the files that we write."""

import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tests.deploy import workflow
from tests.deploy.networks import NETWORKS, assert_close, invoked, model_and_examples

KERNELS = [OpResolverType.AUTO, OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES]


def assert_litert_agrees(model, x, folder):
    model.export(folder / "net.tflite")
    for kernels in KERNELS:
        interpreter = Interpreter(str(folder / "net.tflite"), experimental_op_resolver_type=kernels)
        assert_close(invoked(interpreter, x), model.predict(x))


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
