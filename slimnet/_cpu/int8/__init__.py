"""The integer kernels. `kernels` lays out their work, and `simd/` has their innermost loops."""
