import os
import shutil

import numpy as np
import pytest

import slimnet as sn
from slimnet import errors, train
from slimnet._training import checkpoint_writer


@pytest.fixture
def session():
    sn.Variable([[1.0, 2.0]], name="a")
    sn.Variable(np.int64(7), name="scope/b")
    with sn.Session() as session:
        session.run(sn.global_variables_initializer())
        yield session


def indexes(folder):
    return sorted(path.stem for path in folder.glob("*.index"))


def test_a_restored_session_needs_no_initializer_and_the_graph_does_not_grow(session, tmp_path):
    total = sn.reduce_sum(sn.global_variables()[0] * 2)
    session.graph.finalize()
    prefix = train.Saver().save(session, tmp_path / "deep" / "mo[d]el *", sn.global_variables()[1])
    assert prefix == f"{tmp_path}/deep/mo[d]el *-7" == train.latest_checkpoint(tmp_path / "deep")
    other = sn.Session()
    train.Saver().restore(other, prefix)
    assert other.run(total) == 6
    sn.global_variables()[0].load([[0, 0]], other)
    assert other.run(total) == 0
    train.Saver().restore(other, prefix)
    assert other.run(total) == 6


def test_a_dict_renames_and_reshape_takes_another_shape(session, tmp_path):
    prefix = train.Saver({"renamed": sn.global_variables()[0]}).save(session, tmp_path / "model")
    assert train.list_variables(prefix) == [("renamed", [1, 2])]
    flat = sn.Variable([0.0, 0.0])
    train.Saver({"renamed": flat}, reshape=True).restore(session, prefix)
    np.testing.assert_array_equal(flat.eval(), [1, 2])
    np.testing.assert_array_equal(train.load_variable(tmp_path, "renamed:0"), [[1, 2]])


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        ("other", [[0.0, 0.0]], errors.NotFoundError, "Key other not found"),
        ("a", [0.0, 0.0], errors.InvalidArgumentError, r"a is float32 \[2\].*float32 \[1, 2\]"),
        ("a", np.zeros((1, 2)), errors.InvalidArgumentError, "a is float64"),
    ],
)
def test_a_variable_that_does_not_fit_restores_nothing(
    session, tmp_path, name, value, error, message
):
    prefix = train.Saver().save(session, tmp_path / "model")
    fitting = sn.global_variables()[1]
    fitting.load(-1)
    with pytest.raises(error, match=message):
        train.Saver({"scope/b": fitting, name: sn.Variable(value)}).restore(session, prefix)
    assert fitting.eval() == -1


def test_an_altered_weight_restores_nothing(session, tmp_path):
    prefix = train.Saver().save(session, tmp_path / "model")
    (path,) = tmp_path.glob("*.data-*")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    first = sn.global_variables()[0]
    first.load([[0, 0]])
    with pytest.raises(errors.DataLossError, match=f"{path.name}.*scope/b"):
        train.Saver().restore(session, prefix)
    assert not first.eval().any()


@pytest.mark.parametrize(
    ("name", "hint"),
    [("nothing", "no file"), ("model.index", "leave out '.index'"), ("", "is a folder")],
)
def test_a_wrong_prefix_gets_a_hint(session, tmp_path, name, hint):
    train.Saver().save(session, tmp_path / "model")
    with pytest.raises(ValueError, match=f"not a valid checkpoint.*{hint}"):
        train.Saver().restore(session, tmp_path / name)


@pytest.mark.parametrize(("limit", "kept"), [(2, [10, 1]), (None, [2, 10, 1]), (0, [2, 10, 1])])
def test_only_the_oldest_checkpoints_are_deleted(session, tmp_path, limit, kept):
    (tmp_path / "m-2.notes").touch()
    saver = train.Saver(max_to_keep=limit)
    for step in (1, 2, 10, 1):
        saver.save(session, tmp_path / "m", step)
    prefixes = [f"{tmp_path}/m-{step}" for step in kept]
    assert saver.last_checkpoints == prefixes
    assert train.get_checkpoint_state(tmp_path).all_model_checkpoint_paths == prefixes
    files = [f"m-{step}.{end}" for step in kept for end in ("index", "data-00000-of-00001")]
    assert sorted(os.listdir(tmp_path)) == sorted([*files, "checkpoint", "m-2.notes"])


def test_another_spelling_of_a_path_does_not_delete_the_new_checkpoint(
    session, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    saver = train.Saver(max_to_keep=1)
    for path in ("model", "./model", tmp_path / "model"):
        assert train.checkpoint_exists(saver.save(session, path))
        assert train.load_variable(".", "scope/b") == 7


def test_one_checkpoint_is_spared_in_each_period(session, tmp_path, monkeypatch):
    minutes = 0
    monkeypatch.setattr(checkpoint_writer.time, "time", lambda: 60 * minutes)
    saver = train.Saver(max_to_keep=1, keep_checkpoint_every_n_hours=1, pad_step_number=True)
    for minutes in range(25, 176, 25):
        saver.save(session, tmp_path / "m", minutes)
    assert indexes(tmp_path) == ["m-00000075", "m-00000125", "m-00000175"]


def test_the_list_can_be_renamed_left_out_or_recovered(session, tmp_path):
    old = train.Saver().save(session, tmp_path / "old", write_state=False)
    saver = train.Saver(max_to_keep=1)
    saver.recover_last_checkpoints([tmp_path / "gone", old])
    assert saver.last_checkpoints == [old]
    new = saver.save(session, tmp_path / "new", latest_filename="best")
    assert train.latest_checkpoint(tmp_path) is None
    assert train.latest_checkpoint(tmp_path, "best") == new and indexes(tmp_path) == ["new"]


@pytest.mark.parametrize("ending", ["", "/"])
def test_a_folder_may_be_the_prefix(session, tmp_path, ending):
    (tmp_path / "folder").mkdir()
    prefix = train.Saver().save(session, f"{tmp_path}/folder{ending}")
    train.Saver().restore(sn.Session(), f"{tmp_path}/folder{ending}")
    assert train.load_variable(prefix, "scope/b") == 7


def test_a_copied_folder_reads_its_own_checkpoints_even_if_listed_by_absolute_paths(
    session, tmp_path
):
    prefix = train.Saver().save(session, tmp_path / "old" / 'a "quoted" naïve model')
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    expected = prefix.replace("/old/", "/new/")
    assert train.latest_checkpoint(tmp_path / "new") == expected
    by_hand = f"\ufeffmodel_checkpoint_path: '{prefix}'\r\nlast_preserved_timestamp: 1.5\r\n"
    (tmp_path / "new" / "checkpoint").write_text(by_hand, "utf-8")
    assert train.latest_checkpoint(tmp_path / "new") == expected


def test_parts_and_their_slots_are_stored_whole_and_restore_into_any_partition(tmp_path):
    def build(n_parts):
        partitioner = sn.fixed_size_partitioner(n_parts) if n_parts else None
        weights = sn.get_variable("w", [5, 2], partitioner=partitioner)
        return weights, train.MomentumOptimizer(1.0, 0.5).minimize(sn.reduce_sum(weights * slopes))

    slopes = np.arange(10, dtype="f").reshape(5, 2)
    with sn.Session() as session:
        weights, update = build(2)
        session.run(sn.global_variables_initializer())
        session.run(update)
        saved = session.run(sn.identity(weights))
        prefix = train.Saver().save(session, tmp_path / "model")
        with pytest.raises(ValueError, match="all its parts"):
            train.Saver(list(weights)[:1]).save(session, tmp_path / "part")
    assert train.list_variables(prefix) == [("w", [5, 2]), ("w/Momentum", [5, 2])]
    for n_parts in (0, 3):
        with sn.Graph().as_default(), sn.Session() as session:
            weights, update = build(n_parts)
            train.Saver().restore(session, prefix)
            session.run(update)
            np.testing.assert_allclose(sn.identity(weights).eval(), saved - 1.5 * slopes, 1e-6)


def test_misuse_is_refused(session, tmp_path):
    saver, path = train.Saver(), tmp_path / "model"
    for call, error, message in (
        (lambda: train.Saver([]), ValueError, "No variables"),
        (lambda: train.Saver([sn.constant(1)]), TypeError, "only variables"),
        (lambda: train.Saver({"a": sn.global_variables()}), ValueError, "same name"),
        (lambda: train.Saver(defer_build=True).save(session, path), RuntimeError, "build"),
        (lambda: saver.save(None, path), TypeError, "Session"),
        (lambda: saver.save(sn.Session(), path), errors.FailedPreconditionError, "uninitialized"),
        (lambda: saver.save(sn.Session(graph=sn.Graph()), path), ValueError, "graph"),
        (lambda: saver.save(session, tmp_path / "checkpoint"), ValueError, "collides"),
        (lambda: saver.restore(session, None), ValueError, "None"),
    ):
        with pytest.raises(error, match=message):
            call()
    assert train.Saver([], allow_empty=True).save(session, path) is None
    assert not os.listdir(tmp_path)
