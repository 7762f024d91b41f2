"""The networks that the speed figures are measured on run as those figures assume."""

import tracemalloc

import pytest

from benchmarks import graphs
from benchmarks.networks import NETWORKS


@pytest.mark.parametrize("build", [graphs.training_step, graphs.prediction])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_warm_run_is_all_native_and_allocates_only_its_results(name, build):
    run = build(NETWORKS[name], threads=2)
    assert " 0 of them not native" in run.session.explain(run.fetches, run.feeds)
    run()
    tracemalloc.start()
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000
