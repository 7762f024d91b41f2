"""What a new user runs first: the demo, and the code of the quick start."""

import re
from pathlib import Path

from slimnet._model.command_line import main


def test_the_demo_draws_progress_and_ends_accurate_at_a_tenth_of_the_flops(capsys):
    main(["demo"])
    out, err = capsys.readouterr()
    assert "shrink: 100%" in err
    assert 9 < float(re.search(r"^FLOPs .* ([\d.]+)%$", out, re.MULTILINE)[1]) <= 10
    assert float(re.search(r"accuracy .* ([\d.]+)%$", out, re.MULTILINE)[1]) > 96


def test_the_quick_start_runs_and_learns(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "doc" / "quickstart.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert (names["probabilities"].argmax(1) == names["y_test"]).mean() > 0.9
    assert names["history"]["loss"][-1] < 0.01 * names["density"].var()
