"""The arguments that `fit` and `shrink` share, checked before anything trains."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike
from slimnet._model.fitting.default_optimizer import share_of_peak
from slimnet._model.state import State
from slimnet._training.optimizer import Optimizer
from slimnet._training.strategies import Strategy

Augment = Callable[[Array, Array, np.random.Generator], tuple[Any, Any]]
LearningRate = float | Callable[[float], float]


def positive_integer(value: Any, name: str) -> int:
    """Return an argument that counts something."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"`{name}` must be an integer, not {value!r:.80}")
    if int(value) < 1:
        raise ValueError(f"`{name}` must be at least 1, not {value}")
    return int(value)


def non_negative(value: Any, name: str) -> float:
    """Return an argument that is a finite number, zero or more."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r:.80}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}")
    return float(value)


def as_scopes(scopes: Any, name: str) -> tuple[str, ...]:
    """Return an argument that is one scope or several."""
    items = (
        tuple(scopes) if isinstance(scopes, Iterable) and not isinstance(scopes, str) else (scopes,)
    )
    if not all(isinstance(item, str) for item in items):
        raise TypeError(f"`{name}` is a list of scopes, such as ['conv1'], not {scopes!r:.80}")
    return items


@dataclass(kw_only=True)
class Options:
    """See `Model.fit`. Here `callback` takes a `State` in place of a model."""

    epochs: int
    batch_size: int
    optimizer: Optimizer | None
    learning_rate: LearningRate | None
    clip_norm: float | None
    sample_weight: Any
    validation_data: Any
    augment: Augment | None
    freeze: Any
    logdir: PathLike | None
    resume: bool
    strategy: Strategy | None
    verbose: int | None
    patience: int | None = None
    callback: Callable[[int, dict[str, float], State], Any] | None = None

    def __post_init__(self) -> None:
        self.epochs = positive_integer(self.epochs, "epochs")
        self.batch_size = positive_integer(self.batch_size, "batch_size")
        self.freeze = as_scopes(self.freeze, "freeze")
        if not isinstance(self.optimizer, Optimizer | None):
            raise TypeError(
                "`optimizer` is one of slimnet.train's, such as AdamOptimizer(), "
                f"not {self.optimizer!r:.80}"
            )
        if self.optimizer is not None and self.learning_rate is not None:
            raise ValueError("an `optimizer` brings its own rate, so leave `learning_rate` out")
        if self.learning_rate is not None and not callable(self.learning_rate):
            self.learning_rate = non_negative(self.learning_rate, "`learning_rate`")
        if self.clip_norm is not None and not non_negative(self.clip_norm, "`clip_norm`"):
            raise ValueError("`clip_norm` must be positive; None turns clipping off")
        if self.augment is not None and not callable(self.augment):
            raise TypeError(f"`augment` is a function (x, y, rng), not {self.augment!r:.80}")
        if not isinstance(self.strategy, Strategy | None):
            raise TypeError(
                "`strategy` is one of slimnet.distribute's, such as MPIStrategy(), "
                f"not {self.strategy!r:.80}"
            )
        pair = self.validation_data
        if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise ValueError("`validation_data` must be a pair (x, y)")
        if self.patience is not None:
            self.patience = positive_integer(self.patience, "patience")
            if pair is None:
                raise ValueError("`patience` needs `validation_data`, whose loss it watches")
        if self.resume and not self.logdir:
            raise ValueError("`resume=True` needs the `logdir` to resume from")

    def rate(self, step: int, n_steps: int, default_peak: float) -> float:
        """Return the learning rate of one step of a run."""
        if callable(self.learning_rate):
            progress = step / n_steps
            return non_negative(self.learning_rate(progress), f"learning_rate({progress:g})")
        peak = default_peak if self.learning_rate is None else self.learning_rate
        return peak * share_of_peak(step, n_steps)
