"""NVIDIA's compilers on the ``.cu`` files, and the stand-in for CuPy against the real one.

None of this needs a GPU or a driver.
"""

import re
import shutil
import subprocess

import cupy
import pytest
from cupy.cuda import nvrtc

from slimnet._cuda import sources
from slimnet._cuda.driver import THREADS, GpuUnavailableError, require_gpu
from tests.oracles.emulation import arrays, compiler, device, kernels, streams

each_file = pytest.mark.parametrize("path", sources.files(), ids=lambda path: path.name)
# What CuPy's RawModule passes, besides the architecture and its include paths.
CUPY_OPTIONS = ["--std=c++17", "-ftz=true", "--device-as-default-execution-space"]


def layout_assertions(code):
    """Return C++ that compiles only if the launcher packs each struct as the compiler does."""
    lines = [f"static_assert(THREADS == {THREADS});"]
    for struct in sorted({name.split("_")[0] for name in compiler.kernel_names(code)}):
        for element, c_type in (("float32", "float"), ("float64", "double")):
            arguments = f"{c_type}, 1" if struct == "Product" else c_type
            layout = sources.layout(struct, element)
            lines.append(f"static_assert(sizeof({struct}<{arguments}>) == {layout.itemsize});")
    return "\n".join(lines)


@each_file
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_nvrtc_compiles_every_kernel(path, architecture):
    code = sources.text(path.name)
    program = nvrtc.createProgram(code + layout_assertions(code), path.name, [], [])
    try:
        nvrtc.compileProgram(program, [f"-arch={architecture}", *CUPY_OPTIONS])
    finally:
        assert not nvrtc.getProgramLog(program).strip("\0 \n")
    binary = nvrtc.getCUBIN(program)
    nvrtc.destroyProgram(program)
    names = compiler.kernel_names(code)
    assert names and all(f".text.{name}\0".encode() in binary for name in names)


@each_file
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on the path")
def test_nvcc_compiles_each_file_alone(path, tmp_path):
    command = ["nvcc", "-ptx", "-Werror", "all-warnings", "-o", tmp_path / "out.ptx", path]
    subprocess.run(command, check=True)
    entries = re.findall(r"\.entry (\w+)", (tmp_path / "out.ptx").read_text())
    assert set(entries) == set(compiler.kernel_names(sources.text(path.name)))


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    stand_in = device.Emulated(1, 1)
    pairs = [
        (vars(stand_in.cuda), cupy.cuda),
        (vars(stand_in.cuda.runtime), cupy.cuda.runtime),
        (vars(stand_in.get_default_memory_pool()), cupy.cuda.MemoryPool),
        (vars(arrays.ndarray), cupy.ndarray),
        (vars(arrays.MemoryPointer), cupy.cuda.MemoryPointer),
        (vars(kernels.RawModule), cupy.RawModule),
        (vars(streams.Graph), cupy.cuda.Graph),
        (vars(streams.Stream), cupy.cuda.Stream),
        (vars(streams.Device), cupy.cuda.Device),
    ]
    for names, real in pairs:
        assert [name for name in names if name[0] != "_" and not hasattr(real, name)] == []


@pytest.mark.skipif(cupy.cuda.runtime.driverGetVersion() > 0, reason="there is a driver")
def test_the_real_cupy_without_a_driver_gives_one_line():
    with pytest.raises(GpuUnavailableError, match=r"\A[^\n]*driver, and none is loaded[^\n]*\Z"):
        require_gpu()
