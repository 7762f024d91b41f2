"""These tests need a GPU, and fail without one. tests/oracles/ runs them in emulation as well."""

import pytest

from slimnet._cuda.driver import Gpu

# A machine with a GPU often cannot install these, and most of the tests need none of them.
DISPENSABLE = {"flatbuffers", "google", "google_crc32c", "scipy", "tqdm"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in DISPENSABLE:
            raise
        pytest.skip(f"{error.name} is not installed")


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
