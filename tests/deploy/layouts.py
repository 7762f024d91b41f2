"""Runs a loaded model on arrays in its file's layout, which need not have the examples first."""

import numpy as np


def by_name(model, outputs):
    return outputs if isinstance(outputs, dict) else dict.fromkeys(model.outputs, outputs)


def as_examples(model, feeds):
    """Return a file's inputs as the model takes them."""
    axes = {name: model._state.interface.input(name).batch_axis for name in feeds}
    x = {name: np.moveaxis(feeds[name], axis, 0) for name, axis in axes.items() if axis is not None}
    count = len(next(iter(x.values())))
    return {name: x[name] if name in x else np.stack([feeds[name]] * count) for name in feeds}


def predict_as_file(model, feeds):
    """Return the list of outputs that the file gives for a dict of its inputs."""
    results = []
    for name, y in by_name(model, model.predict(as_examples(model, feeds))).items():
        end = model._state.interface.output(name)
        y = y.reshape(-1, *y.shape[2:]) if end.is_merged else y
        results.append(y[0] if end.batch_axis is None else np.moveaxis(y, 0, end.batch_axis))
    return results
