"""The whole of `Model.predict`, which a budget of latency must time as well."""

from __future__ import annotations

from typing import Any

import numpy as np

from slimnet._data.arrays import as_inputs
from slimnet._model.checking import Checker, read_examples
from slimnet._model.predictor import Predictor


def predicted(predictor: Predictor, x: Any) -> Any:
    """Check a user's examples, and return their outputs: an array, or a dict of several."""
    state = predictor.state
    if type(x) is np.ndarray and predictor.only_input is not None:
        outputs = predictor.run(predictor.outputs, [as_inputs(x, predictor.only_input)])
        return outputs[0] if len(outputs) == 1 else dict(zip(state.outputs, outputs, strict=True))
    examples = read_examples(Checker(state, "ignored"), x)
    return state.plain(predictor.predict(examples), "outputs")
