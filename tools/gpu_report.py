"""Tests and times slimnet on this machine's GPU, and writes a report as it goes.

It installs nothing. It needs NumPy, CuPy, pytest and hypothesis; Cython, setuptools and a C
compiler unless the checkout is built; and PyTorch to compare with.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
# The most basic first. Files that are not named here come last.
TEST_ORDER = "basics running kernels sequences embeddings op_table model benchmark_networks"
LONG_TESTS = {"kernels", "op_table"}
# Of the time that is left after the build.
SHARE_FOR_TESTS = 0.5
CONTENDERS = {
    "slimnet": "slimnet",
    "torch": "PyTorch",
    "torch_graph": "PyTorch, CUDA graph",
    "fit": "slimnet's fit",
}
# Of a long error, so many lines are kept from each end.
N_LINES = 20

Result = dict[str, Any]


class Report:
    """Writes Markdown to the terminal and to a file."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.n_faults, self.is_interrupted = options, 0, False
        self._lock = threading.Lock()

    def write(self, *lines: str) -> None:
        with self._lock, open(self.options.output, "a", encoding="utf-8") as file:
            for stream in (file, sys.stdout):
                print(*lines, sep="\n", file=stream, flush=True)

    def table(self, header: list[str], rows: list[list[Any]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        self.write("", *(f"| {' | '.join(map(str, cells))} |" for cells in lines), "")

    def fault(self, title: str, text: str = "") -> None:
        self.n_faults += 1
        lines = text.splitlines()
        if len(lines) > 2 * N_LINES:
            lines[N_LINES:-N_LINES] = ["..."]
        self.write("", f"**{title}**", "", *(f"    {line:.300}" for line in lines), "")

    def results(self, job: list[str], deadline: float) -> Iterator[Result]:
        """Yield what `gpu_jobs.py` makes of each item of a job, and report those that fail.

        A failure can spoil CUDA for a whole process, so the items after one get a new process.
        """
        n_done, items, title = 0, None, " ".join(job[:2])
        while (items is None or n_done < len(items)) and not self.is_interrupted:
            if time.monotonic() > deadline:
                left = "all" if items is None else f"{len(items) - n_done} of {len(items)}"
                self.fault(f"Out of time, and not run: {left} in `{title}`")
                return
            for event in _events(self.options, job, n_done, deadline):
                if "items" in event:
                    items = event["items"]
                    continue
                name = items[n_done] if n_done < len(items or ()) else "the process"
                n_done += 1
                if "error" in event:
                    self.fault(f"Failed: `{name}` in `{title}`", event["error"])
                yield event | {"name": name}
            if items is None:
                return


def _events(
    options: argparse.Namespace, job: list[str], first: int, deadline: float
) -> Iterator[Result]:
    """Run a job from its item `first` on. If the process dies, the last event is that error."""
    settings = {name: getattr(options, name) for name in ("emulate", "networks", "tests")}
    command = [sys.executable, ROOT / "tools/gpu_jobs.py", json.dumps(settings), str(first), *job]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=log) as worker,
    ):
        timer = threading.Timer(deadline - time.monotonic(), worker.kill)
        timer.start()
        try:
            yield from map(json.loads, worker.stdout)
            status = worker.wait()
        finally:
            timer.cancel()
            worker.kill()
        if status:
            log.seek(0)
            cause = "it ran out of time" if time.monotonic() > deadline else f"status {status}"
            yield {"error": f"{log.read()}\nThe process ended: {cause}."}


def is_built() -> bool:
    """Tell whether this Python has each extension, and no source has changed since the last."""
    package, suffix = ROOT / "slimnet", sysconfig.get_config_var("EXT_SUFFIX")
    modules = [source.with_suffix(suffix) for source in package.rglob("*.pyx")]
    sources = [x for x in package.rglob("*") if x.suffix in (".pyx", ".pxd", ".pxi", ".h", ".c")]
    return all(map(Path.exists, modules)) and (
        max(x.stat().st_mtime for x in modules) >= max(x.stat().st_mtime for x in sources)
    )


def build(report: Report) -> bool:
    """Build the extensions in place, and tell whether that worked."""
    report.write("Building the extensions.")
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, errors="replace")
    if done.returncode:
        report.fault("The build failed", done.stdout + done.stderr)
    return not done.returncode


def run_tests(report: Report, deadline: float) -> None:
    """Run the basics alone, and then the other files side by side."""
    order, n_jobs = TEST_ORDER.split(), report.options.jobs
    present = sorted(x.stem.removeprefix("test_") for x in (ROOT / "tests/gpu").glob("test_*.py"))
    files = sorted(present, key=lambda name: [*order, name].index(name))

    def run(file: str, share: int, n_shares: int) -> list[Result]:
        job = ["tests", f"tests/gpu/test_{file}.py", str(share), str(n_shares)]
        found = list(report.results(job, deadline))
        if found:
            counts = Counter(x.get("outcome", "failed") for x in found)
            part = f", part {share + 1} of {n_shares}" * (n_shares > 1)
            report.write(f"- `{job[1]}`{part}: {_listed(counts)}")
        return found

    report.write("", "## Tests", "")
    found = run(files[0], 0, 1)
    sizes = {file: n_jobs if file in LONG_TESTS else 1 for file in files[1:]}
    pool = ThreadPoolExecutor(n_jobs)
    try:
        parts = [pool.submit(run, x, share, n) for x, n in sizes.items() for share in range(n)]
        found += [result for part in parts for result in part.result()]
    except KeyboardInterrupt:
        report.is_interrupted = True
        raise
    finally:
        pool.shutdown(cancel_futures=True)
    report.write("", f"In all: {_listed(Counter(x.get('outcome', 'failed') for x in found))}.")
    if reasons := Counter(x["reason"] for x in found if "reason" in x):
        report.write("", *(f"- Skipped {n}: {reason}" for reason, n in reasons.items()))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{n} {outcome}" for outcome, n in sorted(counts.items())) or "none"


def _micros(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1e6 * seconds:,.1f}"


def time_steps(report: Report, deadline: float, contenders: list[str]) -> None:
    """Time each library alone on the GPU."""
    report.write("", "## Training steps", "", "The median, with the batch sent from the host.", "")
    times: dict[str, dict[str, float]] = defaultdict(dict)
    for contender in contenders:
        for result in report.results(["steps", contender], deadline):
            if seconds := result.get("seconds"):
                times[result["name"]][contender] = seconds
                report.write(
                    f"- {CONTENDERS[contender]}, `{result['name']}`: {_micros(seconds)} µs"
                )
    rows = []
    for name, own in times.items():
        leads = [
            f"{own[peer] / own['slimnet']:.2f}" if {peer, "slimnet"} <= own.keys() else "-"
            for peer in ("torch", "torch_graph")
        ]
        rows.append([name, *(_micros(own.get(contender)) for contender in CONTENDERS), *leads])
    report.table(["µs", *CONTENDERS.values(), "Lead over eager", "Lead over the graph"], rows)


def time_kernels(report: Report, deadline: float) -> None:
    report.write(
        "", "## Kernels", "", "Each launch of a step is repeated alone, so caches are warm."
    )
    for result in report.results(["kernels"], deadline):
        by_kernel = defaultdict(list)
        for kernel, seconds in result.get("launches", ()):
            by_kernel[kernel].append(seconds)
        if total := sum(map(sum, by_kernel.values())):
            rows = [
                [kernel, len(own), _micros(sum(own)), f"{sum(own) / total:.0%}", _micros(max(own))]
                for kernel, own in sorted(by_kernel.items(), key=lambda pair: -sum(pair[1]))
            ]
            rows.append(["All", len(result["launches"]), _micros(total), "", ""])
            report.table([f"`{result['name']}`", "Launches", "µs", "Share", "Longest, µs"], rows)


def sweep(report: Report, deadline: float) -> None:
    report.write(
        "", "## Tiles", "", "Each product of a step, with the tile that slimnet chooses and with "
        "each of its tiles. A tile is rows/columns/terms/a thread's rows/its columns/threads.",
    )  # fmt: skip
    for result in report.results(["sweep"], deadline):
        if not (products := result.get("products")):
            continue
        rows, lines = [], [",".join(["product", *products[0]["times"]])]
        for product in products:
            name, times = product["product"], product["times"]
            best = min(times, key=times.get)
            gain = f"{product['seconds'] / times[best]:.2f}"
            chosen = [product["tile"], _micros(product["seconds"])]
            rows.append([name, product["count"], *chosen, best, _micros(times[best]), gain])
            lines.append(",".join([name, *(f"{1e6 * x:.2f}" for x in times.values())]))
        header = [f"`{result['name']}`", "Times in a step", "Chosen", "µs", "Best", "µs", "Gain"]
        report.table(header, rows)
        report.write("```csv", *lines, "```")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sweep", action="store_true", help="time each product with each tile, and no more")
    add("--networks", nargs="+", metavar="NAME", help="time only these of benchmarks/networks.py")
    add("--tests", default="", metavar="EXPRESSION", help="run only the tests that pytest -k picks")
    add("--minutes", type=float, default=7.5, help="the limit, with the build; by default 7.5")
    n_jobs = min(max((os.cpu_count() or 1) // 2, 1), 8)
    add("--jobs", type=int, default=n_jobs, help=f"processes of tests on the GPU; here {n_jobs}")
    add("--output", type=Path, default=ROOT / "build/gpu_report.md", help="build/gpu_report.md")
    add("--emulate", action="store_true", help="try this program on the CPU, at tiny sizes")
    options = parser.parse_args()
    if options.jobs < 1 or not options.minutes > 0:
        parser.error("--jobs and --minutes must be positive")
    return options


def main() -> int | str:
    options, start = read_options(), time.monotonic()
    report, deadline = Report(options), start + 60 * options.minutes
    *_, machine = _events(options, ["machine"], 0, deadline)
    if "error" in machine:
        return machine["error"].strip()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    options.output.write_text("")
    report.write("# slimnet on a GPU")
    if options.emulate:
        report.write("", "**The GPU is emulated on the CPU, so the times mean nothing.**")
    report.table(["Machine", ""], [list(pair) for pair in machine["facts"].items()])
    if is_built() or build(report):
        if options.sweep:
            sweep(report, deadline)
        else:
            run_tests(report, deadline - (1 - SHARE_FOR_TESTS) * (deadline - time.monotonic()))
            contenders = [x for x in CONTENDERS if machine["has_torch"] or "torch" not in x]
            time_steps(report, deadline, contenders)
            time_kernels(report, deadline)
    report.write("", f"Faults: {report.n_faults}. It took {time.monotonic() - start:.0f} s.")
    print(f"The report is in {options.output}")
    return int(report.n_faults > 0)


if __name__ == "__main__":
    sys.exit(main())
