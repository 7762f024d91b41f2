"""Apart from the driver, so that catching the error loads nothing else."""


class GpuUnavailableError(RuntimeError):
    """CuPy, the driver or the GPU that is asked for is missing. The message is one line."""
