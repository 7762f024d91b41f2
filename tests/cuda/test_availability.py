"""What happens when the GPU is asked for and cannot be had."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import slimnet as sn


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"error {status}")
        self.status = status


def failing_cupy(driver_version, status):
    def count():
        raise CUDARuntimeError(status)

    runtime = SimpleNamespace(
        driverGetVersion=lambda: driver_version,
        getDeviceCount=count,
        CUDARuntimeError=CUDARuntimeError,
    )
    return SimpleNamespace(cuda=SimpleNamespace(runtime=runtime))


@pytest.fixture(
    params=[
        (None, "CuPy, which is not installed: pip install"),
        (failing_cupy(0, 35), "driver, and none is loaded: install"),
        (failing_cupy(12000, 35), "update the driver"),
        (failing_cupy(13000, 100), "finds no GPU"),
    ],
    ids=["no CuPy", "no driver", "an old driver", "no GPU"],
)
def reason(request, monkeypatch):
    module, words = request.param
    monkeypatch.setitem(sys.modules, "cupy", module)
    return rf"\A[^\n]*{words}[^\n]*\Z"


def test_a_model_says_in_one_line_what_is_missing(reason, tmp_path):
    def network(x):
        return sn.slim.fully_connected(x, 2)

    with pytest.raises(RuntimeError, match=reason):
        sn.Model(network, (3,), device="cuda")
    sn.Model(network, (3,)).save(tmp_path / "model.slimnet")
    with pytest.raises(RuntimeError, match=reason):
        sn.load(tmp_path / "model.slimnet", device="cuda")


def test_a_session_falls_back_to_the_cpu_only_if_told_to(reason):
    with sn.device("/gpu:0"):
        y = sn.constant(1) + 1
    with pytest.raises(sn.errors.InvalidArgumentError, match=reason):
        sn.Session().run(y)
    assert sn.Session(config=sn.ConfigProto(allow_soft_placement=True)).run(y) == 2


def test_work_on_the_cpu_never_imports_cupy():
    code = (
        "import sys, slimnet as sn; sn.Session().run(sn.ones(2)); sys.exit('cupy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
