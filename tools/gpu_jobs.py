"""The processes of ``gpu_report.py``. Each does the items of one job until the first that fails.

It sends lines of JSON: the names of all the job's items, and then a result or an error for each.
"""

from __future__ import annotations

import faulthandler
import importlib.util
import json
import os
import platform
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# An item that takes longer has hung. Its stack goes into the report.
SECONDS_FOR_AN_ITEM = 120


class Channel:
    """Takes over standard output, so that nothing else can write to the report's process."""

    def __init__(self) -> None:
        self._results, self._log = os.fdopen(os.dup(1), "w"), os.dup(2)
        os.dup2(2, 1)
        faulthandler.enable(self._log)

    def send(self, **event: Any) -> None:
        print(json.dumps(event), file=self._results, flush=True)
        faulthandler.dump_traceback_later(SECONDS_FOR_AN_ITEM, exit=True, file=self._log)
        if "error" in event:
            self.close()

    def close(self) -> None:
        """End at once: a broken CUDA context may crash or hang a process as it cleans up."""
        os._exit(0)


def describe_machine(settings: dict[str, Any]) -> dict[str, Any]:
    from benchmarks.networks import NETWORKS
    from slimnet._cuda.driver import GpuUnavailableError, require_gpu

    if unknown := set(settings["networks"] or ()) - NETWORKS.keys():
        return {"error": f"There is no network {min(unknown)!r}, only {', '.join(NETWORKS)}."}
    try:
        cupy = require_gpu()
    except GpuUnavailableError as error:
        return {"error": f"There is no GPU to report on: {error}."}
    runtime = cupy.cuda.runtime
    card = runtime.getDeviceProperties(runtime.getDevice())
    torch = _torch_for_cuda()
    others = "scipy", "google.protobuf", "google_crc32c", "flatbuffers", "tqdm"
    facts = {
        "GPU": f"{card['name'].decode()}, one of {runtime.getDeviceCount()}",
        "Compute capability": f"{card['major']}.{card['minor']}",
        "Multiprocessors": card["multiProcessorCount"],
        "Free memory, GiB": "{:.1f} of {:.1f}".format(*(n / 2**30 for n in runtime.memGetInfo())),
        "CUDA of the driver": "{}.{}".format(*divmod(runtime.driverGetVersion() // 10, 100)),
        "NVRTC": "{}.{}".format(*cupy.cuda.nvrtc.getVersion()),
        "CuPy": cupy.__version__,
        "PyTorch": torch or "none for CUDA, so it is not timed",
        "Python, NumPy": f"{platform.python_version()}, {sys.modules['numpy'].__version__}",
        "Host": f"{platform.platform()}, {os.cpu_count()} cores",
        "Commit": _commit(),
        "Not installed": ", ".join(name for name in others if not _can_import(name)) or "-",
    }
    return {"facts": facts, "has_torch": bool(torch)}


def _can_import(name: str) -> bool:
    try:
        importlib.import_module(name)
    except (ImportError, OSError):
        return False
    return True


def _torch_for_cuda() -> str | None:
    torch = sys.modules["torch"] if _can_import("torch") else None
    return torch.__version__ if torch and torch.cuda.is_available() else None


def _commit() -> str:
    command = "git describe --always --dirty"
    done = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True, text=True)
    return done.stdout.strip() or "unknown"


class ShareOfTests:
    """A pytest plugin that runs one of several shares of the tests, from its item `first` on."""

    def __init__(self, channel: Channel, share: slice, first: int) -> None:
        self._channel, self._share, self._first = channel, share, first
        self._result: dict[str, Any] = {}

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            self._channel.send(error=report.longreprtext)

    def pytest_collection_finish(self, session: Any) -> None:
        self._channel.send(items=[item.nodeid for item in session.items[self._share]])
        session.items[:] = session.items[self._share][self._first :]

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._channel.send(error=report.longreprtext)
        if report.skipped:
            self._result = {"reason": report.longrepr[2].removeprefix("Skipped: ")}
        if report.when == "teardown":
            self._channel.send(outcome="skipped" if self._result else "passed", **self._result)
            self._result = {}


def run_tests(
    channel: Channel, settings: dict[str, Any], first: int, file: str, share: str, n_shares: str
) -> None:
    # Whatever plugins a machine has are no part of this.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    import pytest

    plugin = ShareOfTests(channel, slice(int(share), None, int(n_shares)), first)
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    status = pytest.main([file, "-k", settings["tests"], *options], [plugin])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        sys.exit(status)


def measure_networks(
    channel: Channel, settings: dict[str, Any], first: int, job: str, *arguments: str
) -> None:
    import gpu_timing

    from benchmarks.networks import NETWORKS

    effort = gpu_timing.TRIAL if settings["emulate"] else gpu_timing.FULL
    measure: Callable[..., dict[str, Any]] = partial(gpu_timing.JOBS[job], effort, *arguments)
    names = settings["networks"] or list(NETWORKS)
    channel.send(items=names)
    for name in names[first:]:
        network = NETWORKS[name].smallest() if settings["emulate"] else NETWORKS[name]
        channel.send(**measure(network))


def main() -> None:
    channel, settings, first = Channel(), json.loads(sys.argv[1]), int(sys.argv[2])
    job, *arguments = sys.argv[3:]
    sys.path.insert(0, str(ROOT))
    if job == "machine":
        # The package may not be built yet, and the modules that this job needs use no extension.
        sys.modules["slimnet"] = package = ModuleType("slimnet")
        package.__path__ = [str(ROOT / "slimnet")]
    with ExitStack() as stack:
        try:
            if settings["emulate"]:
                _emulate(stack, job, arguments)
            if job == "machine":
                channel.send(**describe_machine(settings))
            elif job == "tests":
                run_tests(channel, settings, first, *arguments)
            else:
                measure_networks(channel, settings, first, job, *arguments)
        except Exception:
            channel.send(error=traceback.format_exc())
        channel.close()


def _emulate(stack: ExitStack, job: str, arguments: list[str]) -> None:
    from tests.oracles.emulation.device import emulated

    if (job == "machine" or "torch" in "".join(arguments)) and _can_import("torch"):
        from tests.oracles.emulation.torch_cuda import emulated_torch

        stack.enter_context(emulated_torch())
    stack.enter_context(emulated())


if __name__ == "__main__":
    main()
