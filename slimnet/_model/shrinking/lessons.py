"""Which examples of each batch the teacher is asked about, and how far it is trusted then."""

from __future__ import annotations

import numpy as np

from slimnet._data.examples import (
    TRUST,
    Arrays,
    Examples,
    Part,
    as_arrays,
    count_of,
    with_role,
)
from slimnet._model.fitting.recipe import Recipe
from slimnet._model.fitting.run import Hook, Run
from slimnet._model.shrinking.teaching import Teaching, reliance_on_labels

# What the teacher gives is computed once, and not in every epoch, up to so many numbers.
_MOST_ELEMENTS_TO_KEEP = 1 << 25
_MANY_LABELS = 4000


class Lessons(Hook):
    """Adds what the teacher gives to each batch.

    If it `may_fade`, a teacher beside labels shows the way early and leaves the end to them, so
    that the student can pass it. Beside many, it is asked about every other example, which halves
    its time, unless its answers are kept from one epoch to the next.

    Attributes
    ----------
    first : Columns
        A batch, with all the columns that `prepare` gives it.
    """

    def __init__(self, teaching: Teaching, examples: Examples, epochs: int, may_fade: bool) -> None:
        self._teaching, self._epochs, teacher = teaching, epochs, teaching.teacher
        has_labels = teacher.scored.keys() <= with_role(examples.first, "target").keys()
        self._fades = may_fade and has_labels
        self._gap = 2 if self._fades and len(examples) >= _MANY_LABELS else 1
        self.first = dict(teaching.taught(examples.first))
        if self._fades:
            self.first[TRUST] = np.ones(count_of(self.first), teacher.state.dtype)

    def ahead(self, examples: Examples, recipe: Recipe) -> Examples:
        if not isinstance(examples, Arrays) or not recipe.teacher_weights:
            return examples
        size = sum(self.first[key][0].size for key in self._teaching.tensors)
        if size * count_of(examples.columns) > _MOST_ELEMENTS_TO_KEEP or self._epochs < self._gap:
            return examples
        return Arrays(self._teaching.taught(examples.columns), examples.rows)

    def prepare(self, run: Run, part: Part) -> Part:
        if not run.recipe.teacher_weights:
            return part
        columns, gap = part.columns, 1
        if not self._teaching.tensors.keys() <= columns.keys():
            columns, gap = as_arrays(columns), self._gap
            found = self._teaching.taught({key: x[::gap] for key, x in columns.items()})
            columns |= {x: found[x].repeat(gap, 0)[: part.size] for x in self._teaching.tensors}
        if self._fades:
            progress, trust = (run.n_taken + 0.5) / run.n_steps, np.zeros(part.size)
            trust[::gap] = gap * (1 + reliance_on_labels(run.examples) * (1 - 2 * progress))
            columns = columns | {TRUST: trust.astype(run.state.dtype)}
        return part._replace(columns=columns)
