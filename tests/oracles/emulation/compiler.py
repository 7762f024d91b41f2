"""Builds a ``.cu`` file for the CPU."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

HEADER = Path(__file__).with_name("cuda_on_cpu.h")
_GXX = ["g++", "-std=c++17", "-x", "c++"]


def kernel_names(code):
    """Return the entry points of a file's text."""
    expanded = subprocess.run(
        [*_GXX, "-E", "-P", "-"], input=code, text=True, capture_output=True, check=True
    )
    return re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)\(", expanded.stdout)


@cache
def library(code):
    """Return a library with ``NAME_launch`` and ``NAME_argument_bytes`` for each kernel."""
    launchers = "".join(f"EMULATE({name})\n" for name in kernel_names(code))
    options = [
        "-O1",
        "-fPIC",
        "-shared",
        "-fcf-protection=none",
        "-fno-gnu-unique",
        "-Wl,-Bsymbolic",
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernels.so")
        command = [*_GXX, *options, "-include", HEADER, "-o", path, "-"]
        subprocess.run(command, input=code + launchers, text=True, check=True)
        # PyDLL keeps the GIL, since the fibers are shared by all of Python's threads.
        return ctypes.PyDLL(str(path))
