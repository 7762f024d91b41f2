import numpy as np
import pytest

import slimnet as sn
from slimnet import slim

STORED = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.fixture
def path(tmp_path):
    with sn.Graph().as_default(), sn.Session() as session:
        session.run(sn.Variable(STORED, name="w").initializer)
        return sn.train.Saver().save(session, tmp_path / "model")


def by_op(path, variables, **options):
    op, feeds = slim.assign_from_checkpoint(path, variables, **options)
    return lambda session: session.run(op, feeds)


BOTH = pytest.mark.parametrize("restorer", [by_op, slim.assign_from_checkpoint_fn])


@BOTH
@pytest.mark.parametrize("n_parts", [None, 2])
@pytest.mark.parametrize("renamed", [False, True])
def test_variables_take_the_stored_values(path, restorer, n_parts, renamed):
    partitioner = n_parts and sn.fixed_size_partitioner(n_parts)
    weights = sn.get_variable("new" if renamed else "w", [3, 2], partitioner=partitioner)
    session = sn.Session()
    restorer(path, {"w": weights} if renamed else sn.global_variables())(session)
    np.testing.assert_array_equal(session.run(weights), STORED)


@BOTH
def test_missing_variables_are_an_error_or_a_warning(path, restorer, caplog):
    weights, extra = sn.get_variable("w", [3, 2]), sn.Variable(5, name="extra")
    session = sn.Session()
    with pytest.raises((ValueError, sn.errors.NotFoundError), match="extra"):
        restorer(path, [weights, extra])(session)
    session.run(extra.initializer)
    restorer(path, [weights, extra], ignore_missing_vars=True)(session)
    assert (session.run(weights).sum(), session.run(extra)) == (15, 5)
    assert "lacks extra" in caplog.text


@BOTH
@pytest.mark.parametrize(("shape", "dtype"), [([2, 3], sn.float32), ([3, 2], sn.int32)])
def test_another_shape_or_type_is_refused(path, restorer, shape, dtype):
    weights = sn.get_variable("w", shape, dtype)
    with pytest.raises((ValueError, sn.errors.InvalidArgumentError), match=r"float32 \[3, 2\]"):
        restorer(path, [weights])(sn.Session())


def test_reshaping_is_asked_for_and_nothing_to_restore_gives_no_function(path):
    weights, session = sn.get_variable("w", [6]), sn.Session()
    slim.assign_from_checkpoint_fn(path, [weights], reshape_variables=True)(session)
    np.testing.assert_array_equal(session.run(weights), STORED.ravel())
    assert slim.assign_from_checkpoint_fn(path, {"other": weights}, True) is None
    with pytest.raises(ValueError, match="empty"):
        slim.assign_from_checkpoint_fn(path, [])


def test_values_go_by_exact_name_or_unique_start():
    variables = [sn.get_variable(name, [2, 1]) for name in ("a/w", "a/w2", "b/w")]
    session = sn.Session()
    slim.assign_from_values_fn({"a/w": [1, 2], "a/w2": np.array([3, 4]), "b": [5, 6]})(session)
    np.testing.assert_array_equal(np.ravel(session.run(variables)), [1, 2, 3, 4, 5, 6])
    for values, message in [({"a": 0}, "uniquely"), ({"c": 0}, "found"), ({"b": 0}, "shape")]:
        with pytest.raises(ValueError, match=message):
            slim.assign_from_values(values)
