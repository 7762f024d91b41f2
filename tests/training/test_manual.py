"""The example and the code in the manual run, and learn."""

import glob
import re
import runpy
from pathlib import Path

import slimnet as sn

ROOT = Path(__file__).parents[2]


def test_the_multitask_example_learns_both_tasks(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "multitask.py"))
    training_set, test_set = sn.datasets.digits()
    example["train"](*training_set, tmp_path)
    scores = example["evaluate"](*test_set, tmp_path)
    assert scores["digit accuracy"] > 0.93 and scores["ink error"] < 0.08


def test_the_code_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "doc" / "training.md").read_text("utf-8")
    first, tasks, step, *rest = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    sn.set_random_seed(0)
    names = {"glob": glob, "session": sn.Session()}
    exec(first + step, names)
    sn.train.Saver().restore(names["session"], sn.train.latest_checkpoint("runs/digits"))
    exec("".join([*rest, tasks]), names)
    assert names["dump"].get_tensors("global_step", 0, "DebugIdentity") == [501]
    assert names["session"].run(names["loss"]) < 0.2
