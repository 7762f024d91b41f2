"""The model that `train` starts from: a stock network, or a function in a user's file."""

from __future__ import annotations

import runpy
import sys
import traceback
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._cli.ends import first_of
from slimnet._cli.outcome import listed
from slimnet._data.moments import as_columns, is_blurred_in_float32
from slimnet._data.schema import Schema
from slimnet._model import stock_networks
from slimnet._model.building import check_device
from slimnet._model.model import Model
from slimnet._model.penalty import chosen_alpha

_WIDTHS = {"mlp": (128, 64), "cnn": (16, 32, 64), "cnn1d": (16, 32, 64), "lstm": (64,)}
_SERIES = 2, "steps, features"
_AXES = {"cnn": (3, "height, width, channels"), "cnn1d": _SERIES, "lstm": _SERIES}
_MOST_COLOURS, _SAMPLED_EXAMPLES = 4, 2000


def _input_shape(kind: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    rank, axes = _AXES.get(kind, (max(len(shape), 1), ""))
    if len(shape) not in (rank, rank - 1):
        raise ValueError(f"a {kind} takes examples of shape ({axes}), not {shape}")
    if kind == "cnn" and len(shape) == 3 and shape[0] <= _MOST_COLOURS < shape[2]:
        raise ValueError(
            f"images of shape {shape} seem to have their channels first; "
            "save them as x.transpose(0, 2, 3, 1)"
        )
    return (*shape, 1)[:rank]


def _stock(kind: str, args: Namespace, x: Array, y: Array, schema: Schema | None, loss: str) -> Any:
    if schema is None:
        raise ValueError("targets with more than two axes need --network FILE.py:FUNCTION")
    counts, widths = list(map(len, schema.classes)), args.widths or _WIDTHS[kind]
    outputs = stock_networks.logits_shape(counts) if counts else (len(schema.targets),)
    network = partial(getattr(stock_networks, kind), widths=widths, output_shape=outputs)
    if kind != "mlp":
        return network
    return partial(network, alpha=chosen_alpha(x, y.reshape(len(y), -1), loss, widths, args.seed))


def _default_dtype(x: Array, y: Array, task: str) -> str:
    """Return float32, unless that would blur a feature or an amount."""
    arrays = [x] * (x.dtype != np.float32) + [y] * (task == "regress")
    # The scan of a file that is mapped for its size would take as long as an epoch.
    samples = (as_columns(array[:: len(array) // _SAMPLED_EXAMPLES + 1]) for array in arrays)
    return "float64" if any(map(is_blurred_in_float32, samples)) else "float32"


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


def new_model(
    kind: str, args: Namespace, x: Array, y: Array, schema: Schema | None, task: str
) -> Model:
    """Return an untrained model for these examples, which keeps the schema."""
    check_device(args.device)
    loss = "cross_entropy" if task == "classify" else "mse"
    counts = list(map(len, schema.classes)) if schema else []
    create = partial(
        Model, input_shape=_input_shape(kind, x.shape[1:]), seed=args.seed, device=args.device,
        dtype=args.dtype or _default_dtype(x, y, task), standardize=True,
    )  # fmt: skip

    def build(network: Any) -> Model:
        model = create(network, loss=loss)
        if len(model.outputs) > 1:
            raise ValueError(f"it must have one output, not {listed(model.outputs)}")
        shape = first_of(model.outputs).shape
        is_binary = task == "classify" and (shape[-1:] in ((), (1,)) or shape == (len(counts),))
        return create(network, loss="binary_cross_entropy") if is_binary else model

    if kind in _WIDTHS:
        model = build(_stock(kind, args, x, y, schema, loss))
    elif args.widths:
        raise ValueError(f"--widths is for {', '.join(_WIDTHS)}, not for {kind}")
    else:
        model = _from_file(kind, build)
    output = first_of(model.outputs)
    if output.loss_name == "binary_cross_entropy":
        # One logit for each target can only tell two classes apart.
        fits = max(counts, default=2) == 2
    else:
        fits = not counts or output.shape == stock_networks.logits_shape(counts)
    if not fits:
        raise ValueError(
            f"{kind} gives outputs of shape {output.shape} for an example, but the classes need "
            f"{stock_networks.logits_shape(counts)}"
        )
    model.schema = schema and schema.as_json()
    return model
