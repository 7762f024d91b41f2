"""What a release pickled opens for good, and so do its tables' models and its runs on files."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.released.write_files import examples
from tests.released.write_objects import TUNINGS, images, tune, vars_of

ARCHIVES = [
    path
    for path in sorted(Path(__file__).parent.glob("*.zip"))
    if "pickles/" in zipfile.ZipFile(path).namelist()
]


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.stem)
def files(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    zipfile.ZipFile(request.param).extractall(folder)
    return folder


@pytest.fixture(scope="module")
def expected(files):
    return json.loads((files / "expected.json").read_text())


def unpickled(files, name):
    return pickle.loads((files / "pickles" / f"{name}.pickle").read_bytes())


def test_a_pickled_model_predicts_as_it_did_and_trains_on(files, expected):
    model, (x, y) = unpickled(files, "model"), examples()
    np.testing.assert_allclose(model.predict(x), expected["pickled model"], 1e-4, 1e-5)
    assert (model.note, model.report) == ("set by its user", unpickled(files, "report"))
    assert model.shrink(x, y, sn.Budget(flops=0.8), epochs=1).cost < model.cost


@pytest.mark.parametrize("name", ["classifier", "labeller", "regressor"])
def test_a_pickled_estimator_predicts_as_it_did_and_fits_again(files, expected, name):
    from sklearn.base import clone

    estimator, (x, _) = unpickled(files, name), examples()
    theirs = np.array(expected[f"pickled {name}"])
    if name == "regressor":
        np.testing.assert_allclose(estimator.predict(x), theirs, 1e-6)
    else:
        np.testing.assert_array_equal(estimator.predict(x), theirs)
    assert type(estimator).__name__ in repr(estimator)
    assert clone(estimator).fit(x, theirs).score(x, theirs) > 0.8


@pytest.mark.parametrize("name", ["budget", "report", "cost"])
def test_a_pickled_value_has_the_fields_that_it_had(files, expected, name):
    value, theirs = unpickled(files, name), expected[f"pickled {name}"]
    assert json.loads(json.dumps({key: getattr(value, key) for key in theirs})) == theirs
    assert value == type(value)(**vars_of(value))
    assert repr(value)


def test_a_pickled_budget_and_history_still_work(files, expected):
    history, budget = unpickled(files, "history"), unpickled(files, "budget")
    assert history == expected["pickled history"] and history.plot().axes
    small = unpickled(files, "model").widen(2).shrink(*examples(), budget, epochs=1)
    assert small.cost.params <= 100


def test_a_file_of_version_2_keeps_its_names_and_its_answers(files, expected):
    assert (files / "table.slimnet").read_bytes()[8] == 2
    assert sn.load(files / "table.slimnet").schema == expected["schema"]
    paths = [files / name for name in ("table.slimnet", "table.csv", "again.csv")]
    command = ["-m", "slimnet", "predict", *paths[:2], "--output", paths[2]]
    subprocess.run([sys.executable, *command], check=True, cwd=Path(sn.__file__).parents[1])
    assert paths[2].read_text() == (files / "predicted.csv").read_text()


@pytest.mark.parametrize("kind", TUNINGS)
def test_a_stopped_run_on_a_loaded_file_resumes(files, expected, kind, tmp_path):
    model, history = tune(kind, files, shutil.copytree(files / kind, tmp_path / kind))
    assert len(history["loss"]) == 8
    assert history["loss"][:2] == expected[kind]["loss"][:2]
    assert model.evaluate(*images())["accuracy"] > expected[kind]["accuracy"] - 0.05
