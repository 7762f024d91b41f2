"""The kernels for NVIDIA GPUs, and their launchers. Only `driver` imports CuPy."""
