"""Builds a kernel for the CPU."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

_HEADER = Path(__file__).with_name("cuda_on_cpu.h")
_GXX = "g++ -std=c++17 -O1 -fPIC -shared -fcf-protection=none -fno-gnu-unique -Wl,-Bsymbolic -x c++"
# A GPU faults on a wide load that is not aligned.
_GXX += " -fsanitize=alignment -fsanitize-undefined-trap-on-error"


@cache
def library(code, name):
    """Return a library with ``NAME_launch`` and ``NAME_argument_bytes`` for a kernel.

    Like CuPy, it keeps what it has built in ``CUPY_CACHE_DIR``, if that is set.
    """
    # The header makes `__shared__` static, and defines the one array that is extern.
    text = _HEADER.read_text() + code.replace("extern __shared__", "extern")
    for own in (name, f"{name}_many") if f"ENTRY_POINTS({name})" in code else (name,):
        text += f"\nnamespace for_{name} {{ EMULATE({own}) }}"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("CUPY_CACHE_DIR", scratch))
        path = folder / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            subprocess.run([*_GXX.split(), "-o", partial, "-"], input=text, text=True, check=True)
            partial.replace(path)
        # PyDLL keeps the GIL, since the fibers are shared by all of Python's threads.
        return ctypes.PyDLL(str(path))
