"""The integer kernels for AVX-512 and for Arm, on any processor, through SIMDe's intrinsics.

On Debian: apt-get install libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross
"""

import ctypes
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from slimnet._cpu.int8 import isa
from tests.cpu.test_int8 import by_definition, results
from tests.quantization.table import ROWS, drawn, wide_dense

SOURCES = Path(isa.__file__).parent / "simd"
SETTINGS = {
    "vnni": ["-DGROUP=4", "-DVECTOR_BYTES=64", '-DX86_TARGET="sse2"'],
    "neon": ["-DGROUP=2", "-DVECTOR_BYTES=16", "-DNEON"],
    "dotprod": ["-DGROUP=4", "-DVECTOR_BYTES=16", "-DNEON"],
}
# SIMDe 0.7 lacks these.
MISSING = """
typedef int32_t words __attribute__((vector_size(64)));
typedef int8_t sixteen __attribute__((vector_size(16)));
#undef _mm512_cvtepi8_epi32
#undef _mm512_srav_epi32
#undef _mm512_shuffle_epi32
#define _mm512_cvtepi8_epi32(x) ((__m512i)__builtin_convertvector((sixteen)(x), words))
#define _mm512_srav_epi32(x, n) ((__m512i)((words)(x) >> (words)(n)))
static inline __m512i _mm512_shuffle_epi32(__m512i x, int order) {
    words y = {0};
    for (int i = 0; i < 16; i++) y[i] = ((words)x)[i / 4 * 4 + (order >> i % 4 * 2 & 3)];
    return (__m512i)y;
}
"""
HEADERS = {
    "immintrin.h": "#include <simde/x86/avx512.h>" + MISSING,
    "arm_neon.h": "#include <simde/arm/neon.h>\n#define __ARM_FEATURE_DOTPROD",
}


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="it needs a cross compiler")
def test_the_kernels_compile_for_arm(tmp_path):
    command = ["aarch64-linux-gnu-gcc", "-O1", "-Wall", "-Werror", "-c", *SOURCES.glob("*.c")]
    subprocess.run(command, check=True, cwd=tmp_path)


@pytest.mark.skipif(not Path("/usr/include/simde").exists(), reason="it needs SIMDe")
@pytest.mark.parametrize("name", SETTINGS)
def test_the_kernels_give_the_bits_of_their_definitions(name, tmp_path):
    for header, text in HEADERS.items():
        (tmp_path / header).write_text(text)
    options = "-O1 -fPIC -shared -Wno-psabi -DTABLE=table -DREGISTERS=32 -DSIMDE_NO_NATIVE"
    command = ["gcc", *options.split(), "-DSIMDE_ENABLE_NATIVE_ALIASES", *SETTINGS[name]]
    command += ["-Werror=implicit", "-I", tmp_path, "-x", "c", SOURCES / "table.h"]
    subprocess.run([*command, "-o", tmp_path / "table.so"], check=True)
    library = ctypes.CDLL(tmp_path / "table.so")
    table = isa.Table(name, ctypes.addressof(ctypes.c_int.in_dll(library, "table")))
    cases = {("wide", n_inputs): wide_dense(n_inputs) for n_inputs in (7, 131)}
    for place, row in enumerate(ROWS):
        for seed in range(9 if place < 6 else 2):
            cases[row, seed] = drawn(row, seed, n_examples=[1, 3, 14][seed % 3])[:2]
    for key, (model, x) in cases.items():
        network = model._predictor.network
        with mock.patch.object(isa, "table", lambda: table):
            found, plan = results(network, x)
        np.testing.assert_array_equal(found, by_definition(network, x), str(key))
        assert name in plan or key[0] != "wide"
