"""What happens when the GPU is asked for and cannot be had."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

import slimnet as sn
from slimnet._cuda.driver import require_gpu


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


class CupyWithCard:
    """A working driver, a card of this compute capability, and NVRTC 13 or none."""

    def __init__(self, major, minor, has_compiler=True):
        def architectures():
            if not has_compiler:
                raise RuntimeError("libnvrtc.so.13:\ncannot open shared object file")
            return (75, 80, 90, 120)

        runtime = SimpleNamespace(
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: 1,
            getDevice=lambda: 0,
            getDeviceProperties=lambda _: {"name": b"card", "major": major, "minor": minor},
        )
        nvrtc = SimpleNamespace(getSupportedArchs=architectures, getVersion=lambda: (13, 0))
        self.cuda = SimpleNamespace(runtime=runtime, nvrtc=nvrtc)


@pytest.fixture(
    params=[
        (None, "CuPy, which is not installed: pip install"),
        (failing_cupy(0, 35), "driver, and none is loaded: install"),
        (failing_cupy(12000, 35), "update the driver"),
        (failing_cupy(13000, 100), "finds no GPU"),
        (CupyWithCard(7, 0), "capability 7.0, .* only for 7.5 and later: install 'cupy-cuda12x"),
        (CupyWithCard(3, 7), "capability 3.7, .* only for 7.5 and later(?!:)"),
        (CupyWithCard(9, 0, has_compiler=False), "cannot load NVIDIA's compiler, NVRTC: pip"),
    ],
    ids=["no CuPy", "no driver", "an old driver", "no GPU", "Volta", "Kepler", "no NVRTC"],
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


@pytest.mark.parametrize("capability", [(7, 5), (10, 0), (14, 0)])
def test_the_oldest_card_that_compiles_is_taken_and_any_newer(capability, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := CupyWithCard(*capability))
    assert require_gpu() is cupy


def test_work_on_the_cpu_never_imports_cupy():
    code = (
        "import sys, slimnet as sn; sn.Session().run(sn.ones(2)); sys.exit('cupy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
