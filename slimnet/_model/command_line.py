"""The command line."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from slimnet._model.demo import demo


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name."""
    parser = argparse.ArgumentParser(
        "slimnet", description="Train a small neural network, and shrink it to a compute budget."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="train and shrink a CNN on 8x8 digits").set_defaults(run=demo)
    parser.parse_args(arguments).run()
