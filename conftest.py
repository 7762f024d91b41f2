"""What every test and every docstring example starts from."""

import numpy as np
import pytest
from hypothesis import settings

import slimnet as sn

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _empty_graph(doctest_namespace):
    sn.reset_default_graph()
    doctest_namespace.update(np=np, sn=sn)
