"""Runs a command, prints its outcome, and turns a failure into one line and a status."""

from __future__ import annotations

import io
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

from slimnet._base.errors import OpError
from slimnet._cli.arguments import new_parser
from slimnet._cli.outcome import note
from slimnet._cuda.errors import GpuUnavailableError

_USERS_FAULTS = (
    ValueError, OSError, ImportError, FloatingPointError, MemoryError, OpError, GpuUnavailableError,
)  # fmt: skip


def _described(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name. A failure raises SystemExit."""
    args = new_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A table is UTF-8 in any locale, and a file's name need not be.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # Loading the module now keeps `--help` quick.
        command = getattr(import_module(f"{__package__}.{args.module}"), args.command)
        # A user's network may print, and a script must get nothing but the JSON.
        with redirect_stdout(sys.stderr if args.json else sys.stdout):
            outcome = command(args)
        print(json.dumps(outcome.fields) if args.json else outcome.text, flush=True)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except KeyboardInterrupt as interrupt:
        note(f"interrupted {interrupt}")
        sys.exit(128 + signal.SIGINT)
    except _USERS_FAULTS as error:
        note(f"error: {_described(error)}")
        sys.exit(1)
