"""These tests need a GPU, and fail without one. tests/oracles/ runs them in emulation as well."""

import pytest

from slimnet._cuda.driver import Gpu


@pytest.fixture
def cupy():
    return Gpu().xp


@pytest.fixture
def n_gpus(cupy):
    if (count := cupy.cuda.runtime.getDeviceCount()) < 2:
        pytest.skip("there is only one GPU")
    return count


@pytest.fixture
def widths():
    return range(1, 34)
