"""NVIDIA's compilers on the ``.cu`` files, and the stand-in for CuPy against the real one.

None of this needs a GPU or a driver.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import cupy
import pytest
from cupy.cuda import nvrtc

from slimnet._cuda import declarations, sources
from slimnet._cuda.declarations import DIVISOR, FLAG, FLOAT, IN, INT, KERNELS, OUT
from slimnet._cuda.driver import GpuUnavailableError, require_gpu
from slimnet._cuda.structs import Struct
from tests.cuda.test_availability import CupyWithCard
from tests.gpu.variants import all_variants
from tests.oracles.emulation import arrays, device, kernels, streams

# What CuPy's RawModule passes, besides the architecture and its include paths.
CUPY_OPTIONS = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space"]
UNITS = sorted({(KERNELS[variant.kernel].file, variant.threads) for variant in all_variants()})


def variants_in(file, threads):
    return [x for x in all_variants() if (KERNELS[x.kernel].file, x.threads) == (file, threads)]


def compiled(code, architecture):
    """Return NVRTC's binary, or None if it refuses, and all that it and ptxas have said."""
    program = nvrtc.createProgram(code, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"-arch={architecture}", *CUPY_OPTIONS])
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program).strip("\0 \n")
    except nvrtc.NVRTCError:
        return None, nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


def test_every_file_has_a_kernel_that_is_compiled():
    files = {path.name for path in Path(sources.__file__).parent.glob("*.cu")}
    assert files == {file for file, _ in UNITS}


@pytest.mark.parametrize(("file", "threads"), UNITS)
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_every_kernel(file, threads, architecture):
    # The older architecture gets one variant of each kernel, to save time.
    variants = variants_in(file, threads)
    variants = variants if architecture == "sm_90" else {x.kernel: x for x in variants}.values()
    binary, log = compiled(sources.source(*variants), architecture)
    assert not log
    for variant in variants:
        assert all(f".text.{variant.name}{x}\0".encode() in binary for x in ("", "_many"))


@pytest.mark.parametrize(("file", "threads"), UNITS)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")
def test_nvcc_compiles_each_kernel(file, threads, tmp_path):
    variants = {x.kernel: x for x in reversed(variants_in(file, threads))}.values()
    (tmp_path / file).write_text(sources.source(*variants))
    command = ["nvcc", "-ptx", "-Werror", "all-warnings", "-o", "out.ptx", file]
    subprocess.run(command, check=True, cwd=tmp_path)
    entries = re.findall(r"\.entry (\w+)", (tmp_path / "out.ptx").read_text())
    assert set(entries) == {variant.name + x for variant in variants for x in ("", "_many")}


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"failed": FLAG, "x": IN, "size": INT}, r"\A\Z"),
        ({"failed": FLAG, "x": OUT, "size": INT}, "Job::x is not as declarations.py has it"),
        ({"failed": FLAG, "x": IN, "size": FLOAT}, "Job::size is not as"),
        ({"x": IN, "failed": FLAG, "size": INT}, "Job::x is not as"),
        ({"failed": FLAG, "x": IN, "length": INT}, 'no member "length"'),
        ({"failed": FLAG, "x": IN}, "Job is not as"),
        ({"failed": FLAG, "x": IN, "size": DIVISOR}, "Job::size is not as"),
    ],
)
def test_a_declaration_that_differs_from_its_struct_does_not_compile(
    fields, complaint, monkeypatch
):
    changed = KERNELS["CheckFinite"]._replace(arguments=Struct("Job", **fields))
    monkeypatch.setitem(KERNELS, "CheckFinite", changed)
    _, log = compiled(sources.source(sources.Variant("CheckFinite", "float32")), "sm_90")
    assert re.search(complaint, log)


def test_a_field_in_the_padding_and_members_in_another_order_do_not_compile(monkeypatch):
    code = sources.source(sources.Variant("CheckFinite", "float32"))
    binary, log = compiled(code.replace("    int size;\n\n", "    int size, hidden;\n\n"), "sm_90")
    assert binary is None and "binding" in log
    monkeypatch.setattr(declarations.REDUCTION, "members", ["Mean", "Sum"])
    _, log = compiled(sources.source(sources.Variant("Reduce", "float32")), "sm_90")
    assert "Reduction::Mean is not as" in log


def test_a_card_that_the_real_nvrtc_rejects_gives_one_line(monkeypatch):
    assert compiled("", "sm_70")[0] is None
    volta = CupyWithCard(7, 0)
    volta.cuda.nvrtc = nvrtc
    monkeypatch.setitem(sys.modules, "cupy", volta)
    with pytest.raises(GpuUnavailableError, match=r"CUDA 13 compiles only for 7\.5 and later"):
        require_gpu()


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    stand_in = device.Emulated(1, 1)
    pairs = [
        (vars(stand_in.cuda), cupy.cuda),
        (vars(stand_in.cuda.runtime), cupy.cuda.runtime),
        (vars(stand_in.cuda.nvrtc), nvrtc),
        (vars(stand_in.get_default_memory_pool()), cupy.cuda.MemoryPool),
        (vars(arrays.ndarray), cupy.ndarray),
        (vars(arrays.MemoryPointer), cupy.cuda.MemoryPointer),
        (vars(kernels.RawModule), cupy.RawModule),
        (vars(streams.Graph), cupy.cuda.Graph),
        (vars(streams.Event), cupy.cuda.Event),
        (vars(streams.Stream), cupy.cuda.Stream),
        (vars(streams.Device), cupy.cuda.Device),
    ]
    for names, real in pairs:
        assert [name for name in names if name[0] != "_" and not hasattr(real, name)] == []


@pytest.mark.skipif(cupy.cuda.runtime.driverGetVersion() > 0, reason="there is a driver")
def test_the_real_cupy_without_a_driver_gives_one_line():
    with pytest.raises(GpuUnavailableError, match=r"\A[^\n]*driver, and none is loaded[^\n]*\Z"):
        require_gpu()
