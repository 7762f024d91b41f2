"""Which examples of each batch the teacher is asked about, and how far it is trusted then."""

from __future__ import annotations

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._base.errors import InvalidArgumentError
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
from slimnet._model.shrinking.teaching import Teaching, reliance_on_labels
from slimnet._model.shrinking.varying import (
    are_ordinary,
    crossed,
    reaches_of,
    share_to_cross,
    shifted,
)

# What the teacher gives is computed once, and not in every epoch, up to so many numbers.
_MOST_ELEMENTS_TO_KEEP = 1 << 25
_MANY_EXAMPLES = 4000
# With fewer, each epoch after the first two has so much more of a batch varied, up to a half.
_PLAIN_EPOCHS, _VARIED_PER_EPOCH, _MOST_VARIED = 2, 1 / 32, 0.5


def _share_to_vary(examples: Examples, epochs: int) -> float:
    # Weights for each place would no longer fit.
    has_masks = any(x.ndim > 1 for x in with_role(examples.first, "weight").values())
    if has_masks or len(examples) >= _MANY_EXAMPLES:
        return 0
    return min(max(epochs - _PLAIN_EPOCHS, 0) * _VARIED_PER_EPOCH, _MOST_VARIED)


class Lessons(Hook):
    """Adds what the teacher gives to each batch.

    If it `may_vary`, a teacher beside labels shows the way early and leaves the end to them, so
    that the student can pass it. Beside many, it is asked about every other example, which halves
    its time, unless its answers are kept from one epoch to the next. Of few examples, some are
    varied in each batch, and those have only the teacher's answers. If its mistakes are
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
        self._share = _share_to_vary(examples, epochs) if may_vary else 0
        self._reaches = reaches_of(teacher.network, examples) if self._share else {}
        self._crossed = share_to_cross(examples) if self._share and not self._reaches else 0
        self.first = dict(teaching.taught(examples.first))
        ones = np.ones(count_of(self.first), teacher.state.dtype)
        self.first |= {TRUST: ones} if self._fades else {}
        if self._share and with_role(examples.first, "target"):
            self.first[TRUST_IN_TARGETS] = ones

    def ahead(self, examples: Examples, recipe: Recipe) -> Examples:
        if not isinstance(examples, Arrays) or not recipe.teacher_weights:
            return examples
        size = sum(self.first[key][0].size for key in self._teaching.tensors)
        if size * count_of(examples.columns) > _MOST_ELEMENTS_TO_KEEP or self._epochs < self._gap:
            return examples
        return Arrays(self._teaching.taught(examples.columns), examples.rows)

    def _vary(self, run: Run, columns: Columns, rows: Array, replica: int) -> Array:
        """Put new examples in some rows, and return those in which that has worked."""
        rng = np.random.default_rng([run.first.seed, run.n_draws, replica])
        old = {key: x[rows] for key, x in columns.items() if key.role == "input"}
        new = (
            shifted(old, self._reaches, rng) if self._reaches else crossed(old, self._crossed, rng)
        )
        has_changed = [(x != old[key]).reshape(len(x), -1).any(1) for key, x in new.items()]
        if not np.any(has_changed):
            return rows[:0]
        try:
            new |= self._teaching.answers(old | new)
        except InvalidArgumentError:
            # Numbers that are each in range may add up to an index that is not.
            return rows[:0]
        # A change may lead where the teacher knows nothing, or where its activations explode.
        are_usable = [
            are_ordinary(x, columns[key], run.recipe.scales[f"taught/{key.name}"])
            for key, x in new.items()
            if key.role == "taught"
        ]
        is_kept = np.any(has_changed, 0) & np.all(are_usable, 0)
        for key, x in new.items():
            columns[key] = np.array(columns[key])
            columns[key][rows[is_kept]] = x[is_kept]
        varied: Array = rows[is_kept]
        return varied

    def _with_varied(self, run: Run, part: Part) -> Columns:
        """Vary the last examples, and leave out their targets."""
        recipe, columns = run.recipe, dict(part.columns)
        is_wanted = recipe.is_recovering and recipe.teacher_weights and not run.options.augment
        # A teacher that the labels overrule would teach its mistakes on crossed examples.
        share = self._share * (1 if self._reaches else recipe.trust_in_mistakes) if is_wanted else 0
        rows = np.arange(part.size - int(share * part.size), part.size)
        if len(rows):
            columns = self._teaching.taught(as_arrays(columns))
            rows = self._vary(run, columns, rows, part.replica)
        if TRUST_IN_TARGETS in self.first:
            trust = np.full(part.size, part.size / (part.size - len(rows)), run.state.dtype)
            trust[rows] = 0
            columns[TRUST_IN_TARGETS] = trust
        return columns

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
        columns, gap = self._with_varied(run, part), 1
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
