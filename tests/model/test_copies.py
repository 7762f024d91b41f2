"""`copy`, `pickle` and `multiprocessing`."""

import copy
import multiprocessing
import pickle

import numpy as np
import pytest

import slimnet as sn
from tests.model.networks import assert_same_weights, blobs, normed_mlp


def trained(model):
    model.fit(*blobs(), epochs=2)
    return model


@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_a_copy_is_whole_and_goes_its_own_way(copied):
    x, _ = blobs()
    model = trained(sn.Model(normed_mlp, (4,), seed=0)).prune({"fc1": [0]})
    model.note, before = ["mine"], model.predict(x)
    twin = copied(model)
    assert (twin.note, twin.report) == (["mine"], model.report)
    trained(twin)
    np.testing.assert_array_equal(model.predict(x), before)
    assert_same_weights(trained(model), twin)


def test_a_deep_copy_keeps_a_loss_function_that_has_seen_no_targets():
    def interval(labels, outputs):
        low, high = sn.unstack(labels, 2, axis=1)
        return sn.nn.relu(low - outputs[:, 0]) + sn.nn.relu(outputs[:, 0] - high)

    twin = copy.deepcopy(sn.Model(lambda x: 1 * x, (1,), loss=interval))
    assert twin.evaluate([5], [[0, 1]]) == {"loss": 4}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_model_goes_to_another_process_trains_there_and_comes_back(method):
    x, y = blobs()
    model = trained(sn.Model(normed_mlp, (4,), seed=0))
    with multiprocessing.get_context(method).Pool(1) as pool:
        arguments = (x, y, sn.Budget(flops=0.5)), {"epochs": 2}
        theirs = pool.apply_async(model.shrink, *arguments).get(120)
    assert_same_weights(theirs, model.shrink(*arguments[0], **arguments[1]))
