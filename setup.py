"""Builds the Cython extensions. Everything else about the package is in pyproject.toml."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CPU = Path("slimnet/_cpu")
INTERFACES = "pool.h", "simd/simd.h", "int8/simd/int8.h"

# These come after any CFLAGS, so a packager's -O2 does not undo them. The instruction sets are
# chosen by pragmas in simd/, and at import, never by -march.
FLAGS = ["-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-Wno-unused-function"]
TILE_FLAGS = ["-O3", "-fno-wrapv"]
DRIVER_FLAGS = ["-O2", "-ftree-vectorize"]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "initializedcheck": False,
    "auto_pickle": False,
}
# Cython's code for memoryviews is compiled once, into this module, and not into every other.
SHARED = Extension(
    "slimnet._cpu._memoryviews",
    ["slimnet/_cpu/_memoryviews.c"],
    extra_compile_args=FLAGS + DRIVER_FLAGS,
)


def extension(source: Path) -> Extension:
    """Describe one .pyx file's module. The one that chooses an instruction set holds them all."""
    tiles = sorted(map(str, source.parent.glob("simd/*.c"))) if source.stem == "isa" else []
    own = [*source.parent.glob("simd/*.h"), CPU / "simd/target.h"]
    headers = set(own) if tiles else [CPU / name for name in INTERFACES]
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source), *tiles],
        depends=sorted(map(str, headers)),
        include_dirs=[str(CPU), numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=FLAGS + (TILE_FLAGS if tiles else DRIVER_FLAGS),
    )


class ParallelBuild(build_ext):
    """Compiles the files of one extension side by side too, since one holds all the tiles."""

    def build_extensions(self) -> None:
        for module in self.extensions if self.debug else []:
            module.extra_compile_args.append("-O1")
        compile_in_turn = self.compiler.compile
        with ThreadPoolExecutor(os.cpu_count()) as pool:

            def compile_at_once(sources: list[str], **options: object) -> list[str]:
                jobs = [pool.submit(compile_in_turn, [source], **options) for source in sources]
                return [name for job in jobs for name in job.result()]

            self.compiler.compile = compile_at_once
            super().build_extensions()


setup(
    cmdclass={"build_ext": ParallelBuild},
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("slimnet").rglob("*.pyx"))] + [SHARED],
        shared_utility_qualified_name=SHARED.name,
        build_dir="build/cython",
        compiler_directives=DIRECTIVES,
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
