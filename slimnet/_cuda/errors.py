"""Apart from the driver, so that catching the error loads nothing else."""


class GpuUnavailableError(RuntimeError):
    """CuPy, the driver or a GPU is missing. The message is one line."""
