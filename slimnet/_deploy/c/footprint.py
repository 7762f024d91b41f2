"""What a network takes of a microcontroller's memory, with no text written."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from slimnet._base.collector import collector_paused
from slimnet._base.dtypes import Array
from slimnet._deploy.c.translation import translated
from slimnet._deploy.exporting.file_layout import in_file_layout
from slimnet._deploy.frozen import freeze_network
from slimnet._deploy.interface import Interface
from slimnet._deploy.quantizing.calibrating import outline
from slimnet._network.naming import by_scope
from slimnet._network.network import Network


class Footprint(NamedTuple):
    """The bytes of the constants and of the arena, and where the arena is fullest.

    Attributes
    ----------
    layer : str
        The layer that runs there, as `by_scope` names it. An op with no weights counts as the
        layer that made its largest operand, or as that input.
    alive : dict
        The bytes that are needed there, by the layer or the input that they come from. They add
        up to more than `ram` where an output is written over an input.
    """

    flash: int
    ram: int
    layer: str
    alive: dict[str, int]


def _scopes(network: Network) -> dict[str, str]:
    """Return the layer that each of some names of ops and scopes belongs to."""
    found = {name: name for name in network.inputs}
    for scope, layers in by_scope(network).items():
        names = (name for x in layers for name in (x.op.name, x.weights.op.name, x.variable))
        found |= dict.fromkeys([scope, *filter(None, names)], scope)
    return found


def _layer_of(name: str, scopes: Mapping[str, str]) -> str:
    # A rewrite puts its ops inside the old one's name, or gives them a number after it.
    rest = name
    while rest and rest not in scopes:
        bare = re.sub(r"_\d+$", "", rest)
        rest = rest.rpartition("/")[0] if bare == rest else bare
    return scopes.get(rest, name)


def footprint(
    network: Network, values: Mapping[str, Array], interface: Interface | None = None, *,
    quantize: bool = False, ends: str | None = None,
) -> Footprint:  # fmt: skip
    """Return what ``export("net.c")`` needs, or raise the ValueError that it would.

    Call it as ``footprint(state.network, state.values, state.interface)``; for a cut, on
    ``state.after(surgery)``. The values need only have the right shapes and be finite.

    With `quantize`, a network of floats gets the figures that it will have in int8. Only two
    choices of calibration can change them. Tensors that are joined and have like ranges may share
    a grid, which saves a table of 256 bytes and its step. And an end whose features are in very
    different units stays floats, which adds its scales and takes four bytes an element. `ends` is
    ``"float32"`` or ``"int8"``, where it is known that all ends will be that.
    """
    with collector_paused():
        frozen = freeze_network(network, values, keeps_open=quantize)
        if quantize:
            # It is quantized with its sizes open, as a model is.
            frozen = outline(frozen)
            sizes = [(None, *network.example_shape(name)) for name in network.inputs]
            if sizes != [x.sizes for x in frozen.inputs]:
                frozen = frozen.refrozen(frozen.inputs, frozen.outputs, sizes)
        program, arena, *_ = translated(in_file_layout(frozen, interface or Interface()), ends)
    scopes, alive = _scopes(network), Counter[str]()
    names = [_layer_of(block.name, scopes) for block in arena.peak]
    for name, block in zip(names, arena.peak, strict=True):
        alive[name] += block.n_bytes
    return Footprint(program.flash, arena.n_bytes, names[-1] if names else "", dict(alive))
