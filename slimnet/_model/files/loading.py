"""`load`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from slimnet._deploy.importing.other_files import naming_other_files
from slimnet._formats.atomic import PathLike
from slimnet._model.building import check_device
from slimnet._model.files import exchange, storage
from slimnet._model.losses.custom import Losses
from slimnet._model.model import Model
from slimnet._model.signature import with_losses


def load(
    path: PathLike,
    *,
    device: str = "cpu",
    loss: Losses | None = None,
    loss_weights: Mapping[str, float] | None = None,
    inputs: str | list[str] | None = None,
    outputs: str | list[str] | None = None,
    input_shape: Any = None,
) -> Model:
    """Read a model from `Model.save`, or another runtime's. It can predict, train and shrink.

    Parameters
    ----------
    path : str or Path
        The endings ``.tflite``, ``.onnx`` and ``.pb`` stand for those formats.
    device : {"cpu", "cuda"}
        Where it trains and predicts. ``"cuda"`` raises RuntimeError if there is no GPU to use,
        and ValueError for an int8 model.
    loss, loss_weights : optional
        As for `Model`, in place of the saved ones. Other runtimes' files hold none, so the first
        targets decide: class labels and one-hot rows get ``"cross_entropy"``, other 0s and 1s
        ``"binary_cross_entropy"``, and anything else ``"mse"``. A final softmax or sigmoid decides
        by itself. Its logits are then trained, and `predict` still gives the file's output.
    inputs, outputs : str or list of str, optional
        The tensors of another runtime's file at which the model begins and ends. The default is
        all of the file's own or, given `outputs`, the inputs that those need.
    input_shape : tuple, or dict of tuples by input, optional
        The shape of one example, where such a file leaves sizes open. Costs are counted at it. The
        sizes stay open if the file's ops allow that, and are otherwise fixed.

    Returns
    -------
    Model

    Raises
    ------
    ValueError
        If the file is of another kind, cut short or altered. No code in a file is ever run.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sn.Model(lambda x: 2 * x, (1,)).save(f"{folder}/double.slimnet")
    ...     sn.load(f"{folder}/double.slimnet").predict([21])
    array([[42.]], dtype=float32)
    """
    check_device(device)
    selection = exchange.selection_of(inputs, outputs, input_shape)
    with naming_other_files(os.fspath(path)):
        if exchange.is_foreign(path):
            state, report = exchange.read(path, selection), None
        elif any(choice is not None for choice in selection):
            raise ValueError(
                "`inputs`, `outputs` and `input_shape` do not apply to a .slimnet file"
            )
        else:
            with open(os.fspath(path), "rb") as file:
                state, report = storage.read(file, os.fspath(path))
    if device == "cuda" and state.is_quantized:
        raise ValueError(
            f"{os.fspath(path)} is an int8 model, and integer inference runs only on the CPU: "
            "load it with device='cpu'"
        )
    scored = with_losses(state.outputs, loss, loss_weights)
    return Model._of(replace(state, outputs=scored, device=device), report)
