"""What a release wrote opens for good. Each archive here is from one, by ``write_files.py``."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.released.write_files import N_EPOCHS, RUNS, classifier, figures, run, slim_graph

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.stem)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    zipfile.ZipFile(request.param).extractall(folder)
    return folder


@pytest.fixture(scope="module")
def expected(files):
    return json.loads((files / "expected.json").read_text())


def test_every_model_has_the_layers_the_outputs_and_the_loss_that_it_had(files, expected):
    paths = sorted(files.glob("models/*.slimnet"))
    assert len(paths) > 30
    for path in paths:
        model, facts = sn.load(path), expected[path.stem]
        # The first release did not list the cells that run as a loop.
        assert model.widths.items() >= facts["widths"].items(), path.stem
        found, theirs = figures(model, facts["input_shape"]), np.load(path.with_suffix(".npy"))
        np.testing.assert_allclose(found, theirs, 1e-4, 1e-5, err_msg=path.stem)


@pytest.mark.parametrize("name", ["shrunk", "shrunk lstm"])
def test_a_shrunk_model_has_its_report_and_shrinks_again(files, expected, name):
    model = sn.load(files / "models" / f"{name}.slimnet")
    report = model.report
    assert (report.widths_after, report.cost_after) == (model.widths, model.cost)
    assert report.history["loss"] and report.course["flops"] and report.latency_after > 0
    assert all(layer in str(report) for layer in model.widths)
    x = np.ones((4, *expected[name]["input_shape"]))
    assert model.shrink(x, None, sn.Budget(flops=0.8), epochs=1).cost.flops < model.cost.flops


def test_a_checkpoint_restores_a_partitioned_variable_its_slots_and_the_step(files, expected):
    state = sn.train.get_checkpoint_state(files / "slim")
    assert [Path(x).name for x in state.all_model_checkpoint_paths] == [
        "model.ckpt-1",
        "model.ckpt-2",
    ]
    _, step, loss = slim_graph(n_parts=2)
    with sn.Session() as session:
        sn.train.Saver().restore(session, state.model_checkpoint_path)
        assert session.run(sn.train.get_global_step()) == 2
        losses = [session.run([loss, step])[0] for _ in range(3)]
    np.testing.assert_allclose(losses, expected["slim"], 1e-5)
    assert sn.train.load_variable(files / "slim", "weights").shape == (4, 3)


@pytest.mark.parametrize("kind", RUNS)
def test_a_run_that_was_stopped_after_two_epochs_resumes(files, expected, kind, tmp_path):
    logdir = shutil.copytree(files / kind, tmp_path / kind)
    # With another seed, only the folder can lead to the same losses.
    model, history = run(kind, logdir, seed=1)
    losses = history["loss"]
    assert len(losses) == N_EPOCHS
    assert losses[:2] == expected[kind][:2]
    if kind == "fit_with_adam":
        np.testing.assert_allclose(losses, expected[kind], 1e-3)
    else:
        # The default optimizer and the schedule of cuts may improve, so the path may differ.
        assert losses[2] < losses[0] and losses[-1] < 2 * expected[kind][-1]
    if not kind.startswith("fit"):
        assert model.cost.flops <= model.report.cost_before.flops / 2


def test_a_logdir_gives_its_weights_and_its_events(files, expected):
    model = sn.Model(classifier, (4,), standardize=True)
    model.restore(files / "fit")
    stored = sn.train.load_variable(files / "fit", "hidden/weights")
    np.testing.assert_array_equal(model.get_weights()["hidden/weights"], stored)
    (path,) = files.glob("fit/events.*")
    values = [x for event in sn.train.summary_iterator(path) for x in event.summary.value]
    losses = [value.simple_value for value in values if value.tag == "loss"]
    np.testing.assert_allclose(losses, expected["fit"][:2], 1e-6)
