"""What a model takes of a microcontroller."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from slimnet._deploy.c.footprint import footprint
from slimnet._model.state import State


class Memory(NamedTuple):
    """The bytes that a model's C file needs, besides its code and a little stack.

    Attributes
    ----------
    flash : int
        The constants.
    ram : int
        The arena, which holds the inputs and the outputs too.
    """

    flash: int
    ram: int


def memory_of(state: State) -> Memory:
    try:
        return Memory(*footprint(state.network, state.values, state.interface)[:2])
    except ValueError as error:
        raise ValueError(f"its memory is that of its C file, and it has none: {error}") from None


def memory_if_any(state: State, like: State | None = None) -> Memory | None:
    """Return None for a model that has no C file. Its open sizes may be `like` another's."""
    if like:
        state = replace(state, network=replace(state.network, sizes=like.network.sizes))
    try:
        return memory_of(state)
    except ValueError:
        return None
