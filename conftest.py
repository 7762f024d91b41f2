"""What every test and every docstring example starts from."""

import gc

import numpy as np
import pytest
from hypothesis import settings

import slimnet as sn

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spare the cycle collector from walking pytest's own objects, a tenth of the run's time."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(autouse=True)
def _empty_graph(doctest_namespace):
    sn.reset_default_graph()
    doctest_namespace.update(np=np, sn=sn)


@pytest.fixture(autouse=True)
def _same_numbers_in_any_order(request):
    """Put back a module's `RNG`, so that what a test draws does not depend on those before it."""
    module = getattr(request.node, "module", None)
    bits = getattr(module, "RNG", np.random.default_rng(0)).bit_generator
    state = bits.state
    yield
    bits.state = state
