"""Training a table that is read by rows, on the GPU."""

import numpy as np
import pytest

import slimnet as sn
from tests.gpu.sessions import on_gpu

pytestmark = pytest.mark.usefixtures("cupy")


def test_a_table_trains_as_on_the_cpu_and_a_failed_step_changes_no_row():
    table = sn.get_variable(
        "t", initializer=np.arange(9.0), partitioner=sn.fixed_size_partitioner(2)
    )
    ids, weight = sn.placeholder(sn.int32, [3]), sn.placeholder(sn.float64, [])
    loss = sn.check_numerics(weight * sn.nn.embedding_lookup(table, ids) ** 2, "the loss")
    step = sn.group(sn.train.MomentumOptimizer(0.1, 0.9).minimize(loss), loss)
    results = []
    for session in sn.Session(), on_gpu(sn.get_default_graph()):
        session.run(sn.global_variables_initializer())
        for batch in [1, 1, 8], [2, 3, 1], [0, 0, 0]:
            session.run(step, {ids: batch, weight: 1})
            for bad in {ids: [0, 9, 1], weight: 1}, {ids: batch, weight: np.inf}:
                with pytest.raises(sn.errors.InvalidArgumentError):
                    session.run(step, bad)
        results.append(np.concatenate(session.run(sn.global_variables())))
    np.testing.assert_allclose(*results, 1e-12)
