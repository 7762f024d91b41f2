"""The example of several tasks runs, and learns."""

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
