"""The arguments that `fit` and `shrink` share, checked before anything trains."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from slimnet._data.examples import Examples
from slimnet._formats.atomic import PathLike
from slimnet._model.arguments import as_scopes, non_negative, positive_integer
from slimnet._model.fitting.default_optimizer import share_of_peak
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.state import State
from slimnet._network.naming import is_within
from slimnet._training.optimizer import Optimizer
from slimnet._training.strategies import Strategy

DEFAULT_BATCH_SIZE = 64
_NOT_FOR_LBFGS = {
    "batch_size": "takes all examples in each step",
    "learning_rate": "searches for the length of each step",
    "clip_norm": "searches for the length of each step",
    "augment": "needs the same examples in each step",
}
_BESIDE_TRAINING = "epochs", "validation_data", "validation_split", "verbose"
_FALSE_BY_DEFAULT = "weight_decay", "freeze", "resume", "is_lbfgs"

Augment = Callable[[Any, Any, np.random.Generator], tuple[Any, Any]]
LearningRate = float | Callable[[float], float]


@dataclass(kw_only=True)
class Options:
    """See `Model.fit`. Here `callback` takes a `State` in place of a model.

    For ``"lbfgs"``, `is_lbfgs` is set and `optimizer` is None, since it starts as the default does.
    """

    epochs: int
    batch_size: int | None
    optimizer: Any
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
    validation_split: float | None = None
    class_weight: Any = None
    weight_decay: float = 0.0
    is_lbfgs: bool = False
    callback: Callable[[int, dict[str, float], State], Any] | None = None

    def __post_init__(self) -> None:
        self.epochs = positive_integer(self.epochs, "epochs")
        if self.batch_size is not None:
            self.batch_size = positive_integer(self.batch_size, "batch_size")
        self.weight_decay = non_negative(self.weight_decay, "`weight_decay`")
        self.freeze = as_scopes(self.freeze, "freeze")
        if isinstance(self.optimizer, str) and self.optimizer == "lbfgs":
            self.optimizer, self.is_lbfgs = None, True
            for name, why in _NOT_FOR_LBFGS.items():
                if getattr(self, name) is not None:
                    raise ValueError(f"optimizer='lbfgs' {why}, so leave `{name}` out")
        if not isinstance(self.optimizer, Optimizer | None):
            raise TypeError(
                "`optimizer` is 'lbfgs' or one of slimnet.train's, such as AdamOptimizer(), "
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
        if isinstance(self.validation_data, np.ndarray | Mapping):
            raise ValueError("`validation_data` must be a pair (x, y), or yield such pairs")
        if self.validation_split is not None:
            if not 0 < non_negative(self.validation_split, "`validation_split`") < 1:
                raise ValueError(
                    f"`validation_split` is a share between 0 and 1, not {self.validation_split}"
                )
            if self.validation_data is not None:
                raise ValueError("give `validation_data` or `validation_split`, not both")
        if self.patience is not None:
            self.patience = positive_integer(self.patience, "patience")
            if self.validation_data is None and not self.validation_split:
                raise ValueError(
                    "`patience` needs `validation_data` or `validation_split` to watch"
                )
        if self.resume and not self.logdir:
            raise ValueError("`resume=True` needs the `logdir` to resume from")

    def refuse_training(self, cause: str) -> None:
        """Raise ValueError if an argument is given that only training would use."""
        for name, value in vars(self).items():
            is_unset = value is None or (name in _FALSE_BY_DEFAULT and not value)
            if not is_unset and name not in _BESIDE_TRAINING:
                name = "optimizer" if name == "is_lbfgs" else name
                raise ValueError(f"{cause}, so `{name}` would have no effect")

    def trained_in(self, state: State) -> set[str]:
        """Return the names of the variables that are trainable and not frozen."""
        return {name for name in state.network.trainable if not is_within(name, self.freeze)}

    def batch_size_for(self, examples: Examples) -> int:
        """Return the number of examples in a full batch."""
        if self.is_lbfgs:
            return len(examples)
        return max(examples.batch_sizes(self.batch_size or DEFAULT_BATCH_SIZE))

    def rate(self, step: int, n_steps: int, recipe: Recipe) -> float:
        """Return the learning rate of one step of a run."""
        if callable(self.learning_rate):
            progress = step / n_steps
            return non_negative(self.learning_rate(progress), f"learning_rate({progress:g})")
        peak = recipe.peak_rate if self.learning_rate is None else self.learning_rate
        return peak * share_of_peak(step, n_steps, recipe.is_recovering)
