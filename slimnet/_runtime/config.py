"""The options of a session."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(kw_only=True, slots=True)
class GPUOptions:
    """Hints on GPU memory. They are ignored: slimnet takes only what its plans need.

    Examples
    --------
    >>> sn.ConfigProto(gpu_options=sn.GPUOptions(allow_growth=True)).gpu_options.allow_growth
    True
    """

    allow_growth: bool = False
    per_process_gpu_memory_fraction: float = 0.0


@dataclass(kw_only=True, slots=True)
class ConfigProto:
    """How a `Session` runs.

    Parameters
    ----------
    intra_op_parallelism_threads : int
        The number of threads. 0 means ``SLIMNET_NUM_THREADS`` if that is set, and otherwise as
        many as the process's affinity and its cgroup's quota allow.
    inter_op_parallelism_threads : int
        A hint that is ignored: ops run one after another, each on all the threads.
    allow_soft_placement : bool
        Whether an op that asks for a device that is not there runs on the CPU instead of failing.
    log_device_placement : bool
        Whether to print each new plan, with its device, to standard error.
    device_count : dict
        The most devices of each kind to use, as in ``{"GPU": 0}``.
    gpu_options : GPUOptions

    Examples
    --------
    >>> session = sn.Session(config=sn.ConfigProto(intra_op_parallelism_threads=1))
    >>> print(session.run(sn.constant(1) + 1))
    2
    """

    intra_op_parallelism_threads: int = 0
    inter_op_parallelism_threads: int = 0
    allow_soft_placement: bool = False
    log_device_placement: bool = False
    device_count: dict[str, int] = field(default_factory=dict)
    gpu_options: GPUOptions = field(default_factory=GPUOptions)
