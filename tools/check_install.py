"""Checks the slimnet that is installed for this Python against the source tree beside this file.

Usage: ENVIRONMENT/bin/python -I tools/check_install.py [WHEEL]
"""

import contextlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__ as CPU_FEATURES

import slimnet as sn
from slimnet._cpu import isa

SOURCE = Path(__file__).resolve().parents[1] / "slimnet"
INSTALLED = Path(sn.__file__).resolve().parent
COMPILED_AWAY = {".pyx", ".pxd", ".pxi", ".c", ".h"}
MAX_WHEEL_BYTES = 10_000_000
# The best first, each with its features under NumPy's names.
INSTRUCTION_SETS = {
    "avx512": ["AVX2", "FMA3", "AVX512F", "AVX512VL", "AVX512DQ"],
    "avx2": ["AVX2", "FMA3"],
    "neon": ["ASIMD"],
    "baseline": [],
}


def files_in(package: Path) -> set[Path]:
    paths = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in paths}


def check_files() -> None:
    assert INSTALLED.is_relative_to(Path(sys.prefix).resolve()), f"imported from {INSTALLED}"
    sources, suffix = files_in(SOURCE), sysconfig.get_config_var("EXT_SUFFIX")
    expected = {path for path in sources if path.suffix not in {*COMPILED_AWAY, ".so"}}
    expected |= {path.with_suffix(suffix) for path in sources if path.suffix == ".pyx"}
    expected |= {path for path in sources if path.parent == Path("_deploy/c/kernels")}
    expected.add(Path("_cpu/_memoryviews").with_suffix(suffix))
    found = files_in(INSTALLED)
    assert found == expected, f"missing {expected - found}; not wanted {found - expected}"


def check_instruction_set() -> None:
    best = next(
        name for name, needs in INSTRUCTION_SETS.items() if all(map(CPU_FEATURES.get, needs))
    )
    assert isa.selected() == best, f"slimnet chose {isa.selected()}, and the CPU has {best}"


def check_formats() -> None:
    """Use every format, and so every required library, since each is imported on first use."""
    (x, y), _ = sn.datasets.digits()
    model = sn.Model(lambda x: sn.slim.linear(sn.slim.flatten(x), 10), x.shape[1:], seed=0)
    model.fit(x, y, epochs=1, logdir="run")
    model.save("net.slimnet")
    for name in "net.tflite", "net.onnx", "net.pb":
        model.export(name)
    for path in Path().glob("net.*"):
        np.testing.assert_allclose(sn.load(path).predict(x), model.predict(x), atol=1e-4)
    model.export("net.c")
    assert "static void dense_f32(" in Path("net.c").read_text()


def main(wheel: str | None = None) -> None:
    if wheel:
        size = Path(wheel).stat().st_size
        print(f"{wheel}: {size / 1e6:.1f} MB")
        assert size < MAX_WHEEL_BYTES
    check_files()
    check_instruction_set()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        check_formats()
        subprocess.run([Path(sysconfig.get_path("scripts"), "slimnet"), "demo"], check=True)
    print(f"{INSTALLED} works, with {isa.selected()} kernels")


if __name__ == "__main__":
    main(*sys.argv[1:])
