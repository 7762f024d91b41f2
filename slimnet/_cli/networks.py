"""The model that `train` starts from: a stock network, or a function in a user's file."""

from __future__ import annotations

import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from slimnet._base.dtypes import Array
from slimnet._data.schema import Schema
from slimnet._model import stock_networks
from slimnet._model.building import check_device
from slimnet._model.losses.named import BinaryCrossEntropy
from slimnet._model.losses.probabilities import before_squashing
from slimnet._model.model import Model

_WIDTHS = {"mlp": (128, 64), "cnn": (16, 32, 64), "lstm": (64,)}
# An example with two axes is a grey image if both are this long, and otherwise a sequence.
_LEAST_SIDE = 8
_MOST_COLOURS = 4


def kind_for(args: Namespace, shape: tuple[int, ...]) -> str:
    """Return the network that was asked for, or else the one that suits examples of this shape."""
    if args.network:
        return str(args.network)
    if len(shape) == 2:
        return "cnn" if min(shape) >= _LEAST_SIDE else "lstm"
    return "cnn" if len(shape) == 3 else "mlp"


def _input_shape(kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    rank, axes = {"cnn": (3, "height, width, channels"), "lstm": (2, "steps, features")}.get(
        kind, (max(len(shape), 1), "")
    )
    if len(shape) not in (rank, rank - 1):
        raise ValueError(f"a {kind} takes examples of shape ({axes}), not {shape}")
    if kind == "cnn" and len(shape) == 3 and shape[0] <= _MOST_COLOURS < shape[2]:
        raise ValueError(
            f"images of shape {shape} seem to have their channels first; "
            "save them as x.transpose(0, 2, 3, 1)"
        )
    return (*shape, 1)[:rank]


def _stock(kind: str, args: Namespace, schema: Schema | None, n_examples: int) -> Any:
    if schema is None:
        raise ValueError("targets with more than two axes need --network FILE.py:FUNCTION")
    counts = list(map(len, schema.classes))
    outputs = stock_networks.logits_shape(counts) if counts else (len(schema.targets),)
    options = {"alpha": stock_networks.default_alpha(n_examples)} if kind == "mlp" else {}
    network = getattr(stock_networks, kind)
    return partial(network, widths=args.widths or _WIDTHS[kind], output_shape=outputs, **options)


def _from_file(source: str, build: Callable[[Any], Model]) -> Model:
    path, _, name = source.rpartition(":")
    if not path or not name.isidentifier():
        raise ValueError(f"--network is {', '.join(_WIDTHS)} or FILE.py:FUNCTION, not {source!r}")
    # As for a script, the file's neighbours can be imported.
    sys.path.insert(0, str(Path(path).resolve(strict=True).parent))
    try:
        function = runpy.run_path(path).get(name)
        if not callable(function):
            raise NameError(f"it defines no function {name!r}")
        return build(function)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == path]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    finally:
        del sys.path[0]


def new_model(kind: str, args: Namespace, x: Array, schema: Schema | None, task: str) -> Model:
    """Return an untrained model for these inputs, which keeps the schema."""
    check_device(args.device)
    build = partial(
        Model, input_shape=_input_shape(kind, x.shape[1:]), seed=args.seed, dtype=args.dtype,
        loss="cross_entropy" if task == "classify" else "mse", device=args.device, standardize=True,
    )  # fmt: skip
    if kind in _WIDTHS:
        model = build(_stock(kind, args, schema, len(x)))
    elif args.widths:
        raise ValueError(f"--widths is for {', '.join(_WIDTHS)}, not for {kind}")
    else:
        model = _from_file(kind, build)
    state, counts = model._state, list(map(len, schema.classes)) if schema else []
    shape = state.outputs.shape
    if task == "classify" and (shape[-1:] in ((), (1,)) or shape == (len(counts),)):
        # One logit for each target can only tell two classes apart.
        state = replace(state, loss=before_squashing(BinaryCrossEntropy(), state.network))
        fits = max(counts, default=2) == 2
    else:
        fits = not counts or shape == stock_networks.logits_shape(counts)
    if not fits:
        raise ValueError(
            f"{kind} gives outputs of shape {shape} for an example, but the classes need "
            f"{stock_networks.logits_shape(counts)}"
        )
    return Model._of(replace(state, schema=schema))
