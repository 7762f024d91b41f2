"""``slimnet quantize``, and ``shrink --quantize``."""

import numpy as np
import pytest

import slimnet as sn
from tests.cli.fruit import KINDS

QUANTIZE = "quantize fruit.slimnet fruit.csv --output tiny.slimnet"


@pytest.mark.parametrize("more", ["--imitate", "--epochs 2"])
def test_a_quantized_model_keeps_its_names_and_its_answers(run, more):
    result = run.json(f"{QUANTIZE} {more}")
    assert result["quantized"] and result["agreement"] == 1
    assert result["epochs"] == 2 * ("epochs" in more)
    assert result["report"]["bytes_after"] < result["report"]["bytes_before"]
    assert run("predict tiny.slimnet fruit.csv").split()[1:] == KINDS


def test_the_report_is_printed_and_the_ends_can_be_chosen(run):
    text = run(QUANTIZE)
    assert "SNR (dB)" in text and "Calibrated on 109 examples" in text
    run("export tiny.slimnet --ends float --output tiny.tflite")
    assert sn.lite.Interpreter("tiny.tflite").get_output_details()[0]["dtype"] == np.float32
    assert "leave --ends out" in run.error("export tiny.slimnet --ends float --output a.slimnet")
    assert "give --epochs too" in run.error(f"{QUANTIZE} --learning-rate 0.1")


def test_shrink_quantizes_when_asked_and_keeps_a_model_quantized(run):
    first = run.json(
        "shrink fruit.slimnet fruit.csv --params 0.8 --quantize -o a.slimnet --epochs 9"
    )
    second = run.json("shrink a.slimnet fruit.csv --params 0.9 -o b.slimnet --epochs 9")
    assert first["quantized"] and second["quantized"] and second["params"] < first["params"]
    assert run("predict b.slimnet fruit.csv").split()[1:] == KINDS
