"""Which examples of each batch the teacher is asked about, and how far it is trusted then."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._data.examples import (
    TRUST,
    TRUST_IN_TARGETS,
    Arrays,
    Columns,
    Examples,
    Part,
    as_arrays,
    count_of,
    with_role,
)
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Hook, Run
from slimnet._model.shrinking.shifting import reaches_of, shifted
from slimnet._model.shrinking.teaching import Teaching, reliance_on_labels

# What the teacher gives is computed once, and not in every epoch, up to so many numbers.
_MOST_ELEMENTS_TO_KEEP = 1 << 25
_MANY_EXAMPLES = 4000
# With fewer, each epoch after the first two has so much more of a batch shifted, up to a half.
_PLAIN_EPOCHS, _SHIFTED_PER_EPOCH, _MOST_SHIFTED = 2, 1 / 32, 0.5


def _share_to_shift(examples: Examples, epochs: int) -> float:
    # Weights for each place would no longer fit.
    has_masks = any(x.ndim > 1 for x in with_role(examples.first, "weight").values())
    if has_masks or len(examples) >= _MANY_EXAMPLES:
        return 0
    return min(max(epochs - _PLAIN_EPOCHS, 0) * _SHIFTED_PER_EPOCH, _MOST_SHIFTED)


class Lessons(Hook):
    """Adds what the teacher gives to each batch.

    If it `may_vary`, a teacher beside labels shows the way early and leaves the end to them, so
    that the student can pass it. Beside many, it is asked about every other example, which halves
    its time, unless its answers are kept from one epoch to the next. Of few examples, some are
    shifted in each batch, and those have only the teacher's answers. If its mistakes are
    systematic, it is heard only where it is right.

    Attributes
    ----------
    first : Columns
        A batch, with all the columns that `prepare` gives it.
    """

    def __init__(self, teaching: Teaching, examples: Examples, epochs: int, may_vary: bool) -> None:
        self._teaching, self._epochs, teacher = teaching, epochs, teaching.teacher
        has_labels = teacher.scored.keys() <= with_role(examples.first, "target").keys()
        self._fades = may_vary and has_labels
        self._gap = 2 if self._fades and len(examples) >= _MANY_EXAMPLES else 1
        self._share = _share_to_shift(examples, epochs) if may_vary else 0
        self._reaches = reaches_of(teacher.network, examples) if self._share else {}
        self.first = dict(teaching.taught(examples.first))
        ones = np.ones(count_of(self.first), teacher.state.dtype)
        self.first |= {TRUST: ones} if self._fades else {}
        if self._reaches and with_role(examples.first, "target"):
            self.first[TRUST_IN_TARGETS] = ones

    def ahead(self, examples: Examples, recipe: Recipe) -> Examples:
        if not isinstance(examples, Arrays) or not recipe.teacher_weights:
            return examples
        size = sum(self.first[key][0].size for key in self._teaching.tensors)
        if size * count_of(examples.columns) > _MOST_ELEMENTS_TO_KEEP or self._epochs < self._gap:
            return examples
        return Arrays(self._teaching.taught(examples.columns), examples.rows)

    def _with_shifted(self, run: Run, part: Part) -> Columns:
        """Shift the last examples, and leave out their targets."""
        is_wanted = self._reaches and run.recipe.is_recovering and not run.options.augment
        n_shifted = int(self._share * part.size) if is_wanted else 0
        columns, start = dict(part.columns), part.size - n_shifted
        if TRUST_IN_TARGETS in self.first:
            trust = (np.arange(part.size) < start) * part.size / start
            columns[TRUST_IN_TARGETS] = trust.astype(run.state.dtype)
        if not n_shifted:
            return columns
        columns = as_arrays(columns)
        last = {key: x[start:] for key, x in columns.items() if key.role == "input"}
        rng = np.random.default_rng([run.first.seed, run.n_draws, part.replica])
        last |= shifted(last, self._reaches, rng)
        if self._teaching.tensors.keys() <= columns.keys():
            last = self._teaching.taught(last)
        return columns | {key: np.concatenate([columns[key][:start], x]) for key, x in last.items()}

    def _mistakes(self, columns: Columns) -> Array | float:
        """Return for each example the share of the teacher's classes that its labels deny."""
        columns = as_arrays({k: x for k, x in columns.items() if k.role not in ("input", "hint")})
        outputs, targets = self._teaching.teacher.state.outputs, with_role(columns, "target")
        shares = [
            1 - hits.reshape(len(hits), -1).mean(1)
            for name, taught in with_role(columns, "taught").items()
            if (hits := outputs[name].hits(targets[name], taught)) is not None
        ]
        return np.mean(shares, 0) * (columns.get(TRUST_IN_TARGETS, 1) > 0) if shares else 0.0

    def prepare(self, run: Run, part: Part) -> Part:
        columns, gap = self._with_shifted(run, part), 1
        if not run.recipe.teacher_weights:
            return part._replace(columns=columns)
        if not self._teaching.tensors.keys() <= columns.keys():
            columns, gap = as_arrays(columns), self._gap
            found = self._teaching.taught({key: x[::gap] for key, x in columns.items()})
            columns |= {x: found[x].repeat(gap, 0)[: part.size] for x in self._teaching.tensors}
        if self._fades:
            progress, trust = (run.n_taken + 0.5) / run.n_steps, np.zeros(part.size)
            trust[::gap] = gap * (1 + reliance_on_labels(run.examples) * (1 - 2 * progress))
            if doubt := 1 - run.recipe.trust_in_mistakes:
                trust *= 1 - doubt * self._mistakes(columns)
            columns = columns | {TRUST: trust.astype(run.state.dtype)}
        return part._replace(columns=columns)
