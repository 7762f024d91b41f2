"""The command line."""

from slimnet._cli.running import main

__all__ = ["main"]
