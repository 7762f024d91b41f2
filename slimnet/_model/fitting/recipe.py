"""What a run measures before its first step, and then keeps to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import Columns
from slimnet._model.fitting.units import Unit
from slimnet._model.losses.foreground import Background
from slimnet._model.losses.objective import Hint, Objective
from slimnet._model.state import State
from slimnet._pruning.surgery import Surgery

_PREFIX = "recipe/"
_NUMBERS = (
    "peak_rate",
    "batch_size",
    "skill",
    "is_recovering",
    "keeps_statistics",
    "penalty_scale",
    "trust_in_mistakes",
)
_TABLES = ("scales", "class_weights", "teacher_weights")
_RECORDS: dict[str, Any] = {"units": Unit, "hints": Hint, "backgrounds": Background}


@dataclass(frozen=True)
class Recipe:
    """How to train one state on some examples.

    Attributes
    ----------
    first : Columns
        A batch, for its shapes and types.
    peak_rate : float
    batch_size : int
        What takes the place of the default, unless it is 0.
    skill : float
        The share of a constant guess's loss that the model saves on these examples, from 0 to 1.
    unseen : float
        As for `Misfit`. Only the choice of a rate needs it, so it is not stored.
    is_recovering : bool
        Whether the run is to win back what cuts take from a model that knows the task. Dropout is
        then off.
    keeps_statistics : bool
        Whether batch norm uses its stored statistics in training too, and they stay.
    penalty_scale : float
        The factor by which penalties keep their balance with losses that are scaled.
    trust_in_mistakes : float
        The factor of a teacher's weight on the examples that it classifies wrongly.
    scales, class_weights, teacher_weights, backgrounds : dict
        As for `Objective`.
    units : dict of Unit
        By variable, for the default optimizer.
    hints : dict of Hint
        By the name of their tensor.
    """

    first: Columns
    peak_rate: float = 0.0
    batch_size: int = 0
    skill: float = 0.0
    unseen: float = 0.0
    is_recovering: bool = False
    keeps_statistics: bool = False
    penalty_scale: float = 1.0
    trust_in_mistakes: float = 1.0
    scales: Mapping[str, Array] = field(default_factory=dict)
    class_weights: Mapping[str, Array] = field(default_factory=dict)
    teacher_weights: Mapping[str, Any] = field(default_factory=dict)
    backgrounds: Mapping[str, Background] = field(default_factory=dict)
    units: Mapping[str, Unit] = field(default_factory=dict)
    hints: Mapping[str, Hint] = field(default_factory=dict)

    def objective(self, state: State) -> Objective:
        return Objective(
            state.outputs, self.scales, self.class_weights, self.teacher_weights, self.backgrounds
        )

    def after(self, surgery: Surgery, earlier: Surgery) -> Recipe:
        """Return it for the network that a further cut leaves."""
        graph = surgery.channels.network.graph
        return replace(
            self,
            units={
                name: unit.sliced(name, surgery, earlier)
                for name, unit in self.units.items()
                if name in surgery.channels.network.variables
            },
            hints={
                name: hint._replace(kept=surgery.mask(graph.get_tensor_by_name(name), -1))
                for name, hint in self.hints.items()
            },
        )

    def arrays(self) -> dict[str, Array]:
        """Return what a resumed run needs."""
        found = {name: getattr(self, name) for name in _NUMBERS}
        for table in _TABLES:
            found |= {f"{table}/{name}": x for name, x in getattr(self, table).items()}
        records = (pair for table in _RECORDS for pair in getattr(self, table).items())
        for name, unit in records:
            found |= {f"{part}/{name}": x for part, x in unit._asdict().items() if x is not None}
        return {_PREFIX + name: np.asarray(value) for name, value in found.items()}

    @classmethod
    def restored(cls, first: Columns, arrays: Mapping[str, Array]) -> Recipe | None:
        """Return what `arrays` has kept; None from the first release, which kept no recipe."""

        def table(name: str) -> dict[str, Array]:
            prefix = f"{_PREFIX}{name}/"
            return {key[len(prefix) :]: x for key, x in arrays.items() if key.startswith(prefix)}

        if _PREFIX + _NUMBERS[0] not in arrays:
            return None
        fields = {name: arrays[_PREFIX + name].item() for name in _NUMBERS}
        fields |= {name: table(name) for name in _TABLES}
        for field_name, kind in _RECORDS.items():
            parts: list[Any] = [table(part) for part in kind._fields]
            fields[field_name] = {x: kind(*(part.get(x) for part in parts)) for x in parts[0]}
        return cls(first, **fields)
