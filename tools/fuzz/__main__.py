"""Fuzzes slimnet's file readers with atheris, and collects each distinct failure.

A reader passes if it loads a file, or refuses it by name, within `CPU_SECONDS` and `MEMORY_BYTES`.
In FOLDER/READER, ``seeds`` has valid files, to which others may be added; ``corpus`` keeps the
inputs that reached new code, for the next run; and ``failures`` gets an input and a traceback for
each failure. ``--replay`` tries those inputs again.
"""

import argparse
import faulthandler
import hashlib
import importlib
import io
import math
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from contextlib import redirect_stderr
from pathlib import Path

import atheris

CPU_SECONDS = 10
MEMORY_BYTES = 4 << 30
_MAX_INPUT_BYTES = 1 << 16
# Coverage of the planner and the kernels would slow each run, and says little about a file.
_WATCHED = (
    "slimnet._formats", "slimnet._deploy", "slimnet._ops", "slimnet._graph.graph_def",
    "slimnet._model.files.storage", "slimnet._training.dumps", "slimnet._quantization",
)  # fmt: skip


class Campaign:
    """One reader, and the folder of what has been found for it."""

    def __init__(self, reader, folder, scratch):
        self.reader, self.scratch = reader, scratch
        self.seeds, self.corpus = folder / "seeds", folder / "corpus"
        self.failures, self.log = folder / "failures", folder / "log"
        # These outlive a worker that crashes: its last input, and a byte for each run.
        self.current, self.tally = scratch / "current", scratch / "tally"
        for path in (self.seeds, self.corpus, self.failures, scratch / "files"):
            path.mkdir(parents=True, exist_ok=True)
        self.tally.touch()

    def keep(self, label, data, text):
        """Keep the smallest input for each kind of failure."""
        path = self.failures / f"{label}{self.reader.ending}"
        if not path.exists() or len(data) < path.stat().st_size:
            path.write_bytes(data)
            (self.failures / f"{label}.txt").write_text(text, errors="replace")

    def attempt(self, data):
        self.current.write_bytes(data)
        with open(self.tally, "ab") as file:
            file.write(b".")
        # The limit is on CPU time, so that a busy machine causes no failures.
        deadline = math.ceil(time.process_time()) + CPU_SECONDS
        resource.setrlimit(resource.RLIMIT_CPU, (deadline, resource.RLIM_INFINITY))
        try:
            self.reader.check(data, self.scratch / "files")
        except Exception as error:
            frames = traceback.extract_tb((error.__cause__ or error).__traceback__)
            where = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            label = f"{type(error).__name__}-{Path(where.filename).stem}-{where.name.strip('<>')}"
            self.keep(label, data, "".join(traceback.format_exception(error)))

    def in_worker(self, work):
        """Call a function in a capped process. If that dies, keep its last input."""
        pid = os.fork()
        if not pid:
            os.dup2(os.open(self.log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            faulthandler.enable()
            faulthandler.register(signal.SIGXCPU, chain=True)
            try:
                work()
            except SystemExit as stop:
                os._exit(stop.code or 0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        text = self.log.read_text(errors="replace")[-4000:]
        if status > 0:
            sys.exit(f"the harness failed:\n{text}")
        if status:
            data = self.current.read_bytes()
            digest = hashlib.sha1(data).hexdigest()
            self.keep(f"{signal.Signals(-status).name}-{digest[:8]}", data, text)
            (self.corpus / digest).unlink(missing_ok=True)

    def sow(self):
        for data in self.reader.seeds(self.scratch / "files"):
            (self.seeds / hashlib.sha1(data).hexdigest()).write_bytes(data)

    def fuzz(self, seconds):
        from tools.fuzz.mutation import Mutator

        seeds = [path.read_bytes() for path in sorted(self.seeds.iterdir())]
        mutator = Mutator(self.reader, seeds)

        def mutate(data, max_size, seed):
            rng = random.Random(seed)
            # The corpus fills up with files that are refused, each in its own way, and only a file
            # that loads reaches the kernels.
            data = rng.choice(seeds) if rng.random() < 0.6 else data
            return (mutator.mutated(data, rng) or atheris.Mutate(data, max_size))[:max_size]

        flags = [f"-max_total_time={seconds}", f"-max_len={_MAX_INPUT_BYTES}", "-rss_limit_mb=0"]
        # A mutant of a mutant that was refused is nearly always refused too.
        flags += ["-mutate_depth=2", "-timeout=3600", f"-artifact_prefix={self.scratch}/"]
        flags += [f"-handle_{name}=0" for name in ("segv", "bus", "abrt", "ill", "fpe")]
        flags += [str(self.corpus), str(self.seeds)]
        atheris.Setup(["fuzz", *flags], self.attempt, custom_mutator=mutate)
        atheris.Fuzz()

    def run(self, seconds):
        self.in_worker(self.sow)
        # CPU time, so that a busy machine tries as much as a quiet one.
        end = _workers_time() + seconds
        while (left := int(end - _workers_time())) > 0:
            self.in_worker(lambda: self.fuzz(left))

    def replay(self):
        for text in sorted(self.failures.glob("*.txt")):
            path = text.with_suffix(self.reader.ending)
            data = path.read_bytes()
            path.unlink()
            text.unlink()
            self.in_worker(lambda data=data: self.attempt(data))


def _workers_time():
    return sum(os.times()[2:4])


def _load_readers(watched):
    """Import slimnet, with coverage of the modules whose names start with one of `watched`."""
    root = Path(__file__).parents[2]
    paths = (path.relative_to(root).with_suffix("") for path in root.glob("slimnet/**/*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    others = [name for name in names if not name.startswith(watched)]
    with redirect_stderr(io.StringIO()), atheris.instrument_imports(["slimnet"], others):
        return importlib.import_module("tools.fuzz.readers").READERS


def main():
    parser = argparse.ArgumentParser("python -m tools.fuzz", description=__doc__)
    parser.add_argument("readers", nargs="*", help="the default is all of them")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each reader")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--replay", action="store_true", help="keep the failures that still fail")
    arguments = parser.parse_args()

    os.environ.update(SLIMNET_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    warnings.simplefilter("ignore")
    readers = _load_readers(() if arguments.replay else _WATCHED)
    if unknown := set(arguments.readers) - set(readers):
        parser.error(f"there is no reader {min(unknown)}; choose from {', '.join(readers)}")

    n_failures = 0
    for name in arguments.readers or readers:
        scratch, before = Path(tempfile.mkdtemp()), _workers_time()
        campaign = Campaign(readers[name], arguments.folder / name, scratch)
        campaign.replay() if arguments.replay else campaign.run(arguments.seconds)
        used = _workers_time() - before
        found = sorted(campaign.failures.glob("*.txt"))
        n_runs, n_failures = campaign.tally.stat().st_size, n_failures + len(found)
        summary = f"{name}: {n_runs:,} runs in {used:.0f} CPU seconds, {len(found)} failures"
        print(summary, *found, sep="\n  ", flush=True)
        shutil.rmtree(scratch)
    sys.exit(bool(n_failures))


if __name__ == "__main__":
    main()
