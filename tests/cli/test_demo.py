import re

import pytest


@pytest.mark.slow
def test_the_demo_ends_accurate_at_a_tenth_of_the_flops(run):
    out = run("demo")
    assert not run.notes
    assert 9 < float(re.search(r"^FLOPs .* ([\d.]+)%$", out, re.MULTILINE)[1]) <= 10
    assert float(re.search(r"accuracy .* ([\d.]+)%$", out, re.MULTILINE)[1]) > 96
    assert re.findall(r"digits\.(\w+) +[\d,]+ bytes", out) == ["c", "h", "onnx", "tflite"]
