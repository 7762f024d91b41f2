"""Recognizes the files of other frameworks that are not read, and says how to convert them."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FROM_TORCH = 'torch.onnx.export(network.eval(), (example,), "net.onnx")'
_SAVED_MODEL = (
    "a TensorFlow SavedModel. Convert its folder with "
    "`python -m tf2onnx.convert --saved-model FOLDER --output net.onnx`"
)
_KERAS = (
    "a Keras model. Load it with keras.saving.load_model, call it once, and convert it with "
    'network.export("net.onnx", format="onnx")'
)
_TORCH = f"a PyTorch file. Load the network in PyTorch, and convert it with {_FROM_TORCH}"
_WEIGHTS = (
    "a file of weights with no network. Load them into the network in its own framework and export "
    f"that to ONNX; in PyTorch, with {_FROM_TORCH}"
)
_CHECKPOINT = (
    "a TensorFlow checkpoint, which holds no network. Build the Model and call its `restore`, or "
    "freeze the graph with graph_util.convert_variables_to_constants"
)
_PICKLE = (
    "a pickle, which is never opened, since that can run code. Load it with the library that wrote "
    "it and export to ONNX; scikit-learn's models convert with skl2onnx"
)
_BY_ENDING = {
    **dict.fromkeys((".pt", ".pth", ".pt2", ".ptl"), _TORCH),
    **dict.fromkeys((".keras", ".h5", ".hdf5"), _KERAS),
    **dict.fromkeys((".index", ".meta", ".data-00000-of-00001"), _CHECKPOINT),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _PICKLE),
    ".safetensors": _WEIGHTS,
    ".pbtxt": "a GraphDef as text. Write it with tf.io.write_graph(..., as_text=False)",
}
_BY_MEMBER = {"data.pkl": _TORCH, "archive_format": _TORCH, "model.weights.h5": _KERAS}
_BY_START = {
    b"\x89HDF": _KERAS,
    b"\x80\x02\x8a\x0a": _TORCH,
    # The version of its schema, and then its first graph.
    b"\x08\x01\x12": _SAVED_MODEL,
}


def _by_content(path: str) -> str | None:
    if os.path.isdir(path):
        members = {"saved_model.pb": _SAVED_MODEL, "saved_model.pbtxt": _SAVED_MODEL} | _BY_MEMBER
        return next((members[x] for x in members if os.path.exists(os.path.join(path, x))), None)
    with open(path, "rb") as file:
        start = file.read(8)
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            names = map(os.path.basename, archive.namelist())
            return next((_BY_MEMBER[name] for name in names if name in _BY_MEMBER), None)
    if start[4:] == b"TFL3" and not path.lower().endswith(".tflite"):
        return "a TensorFlow Lite model. Give it the ending .tflite"
    return next((kind for magic, kind in _BY_START.items() if start.startswith(magic)), None)


def _kind_of(path: str) -> str | None:
    if not os.path.isfile(path) and not os.path.isdir(path):
        return _CHECKPOINT if os.path.isfile(path + ".index") else None
    kind = None
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        kind = _by_content(path)
    return kind or _BY_ENDING.get(os.path.splitext(path)[1].lower())


@contextmanager
def naming_other_files(path: str) -> Iterator[None]:
    """If loading a path fails, and it is known what that holds, raise ValueError to say so."""
    try:
        yield
    except (ValueError, OSError):
        if kind := _kind_of(os.fsdecode(path)):
            raise ValueError(f"cannot load {path}: it is {kind}") from None
        raise
