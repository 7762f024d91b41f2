"""The command line."""

from slimnet._model.command_line.running import main

__all__ = ["main"]
