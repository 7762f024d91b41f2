"""How near a shrunk model is to its original."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._model.fitting.spreads import pooled, std_of
from slimnet._model.shrinking.presuming import BACKGROUND
from slimnet._model.signature import Output

# With fewer examples, or fewer outside the commonest class, a sound model could fail by chance.
_LEAST_EXAMPLES, _LEAST_UNCOMMON = 20, 15
_LEAST_EXPLAINED = 0.02
# Logits' means lie within so many of their spreads, and those within this factor of one another.
_APART, _UNEQUAL = 2, 5
# A forecast's steps have more of their variance in common, and an embedding's length varies less.
_MOST_IN_COMMON, _NORMALIZED = 0.5, 1e-3


class Agreement(NamedTuple):
    """Of one output.

    Attributes
    ----------
    value : float
        The share of equal classes, or R² against the original, as `kind` says.
    is_lost : bool
        Whether a constant does as well, on enough examples to tell.
    """

    value: float
    kind: str
    is_lost: bool


def least_agreement(found: Sequence[Agreement]) -> dict[str, Any]:
    """Return a report's fields for the output that agrees least."""
    return {"agreement": min(found).value, "agreement_kind": min(found).kind} if found else {}


def _explained(ours: Array, theirs: Array) -> Array:
    """Return the R² of each channel that varies. A nearly steady one must not drown the rest."""
    spreads = pooled(std_of(theirs))
    errors = np.nan_to_num(np.square(ours - theirs, dtype=float).mean(0), nan=np.inf)
    explained: Array = np.maximum(1 - errors[spreads > 0] / np.square(spreads[spreads > 0]), 0)
    return explained


def _are_like_logits(rows: Array) -> bool:
    """Tell whether the channels of a file with no loss yet compete: several win, on one scale."""
    means, spreads = rows.mean(0, dtype=float), rows.std(0, dtype=float)
    is_level = means.std() < _APART * np.median(spreads)
    is_level &= rows.mean(1, dtype=float).var() < _MOST_IN_COMMON * np.square(spreads).mean()
    lengths = np.linalg.norm(rows, axis=1)
    is_level &= lengths.std() > _NORMALIZED * lengths.mean()
    return bool(np.ptp(rows.argmax(1)) and is_level and spreads.max() < _UNEQUAL * spreads.min())


def agreement_of(
    output: Output, ours: Sequence[Array], theirs: Sequence[Array], least: float = _LEAST_EXPLAINED
) -> Agreement:
    """Compare what two models' losses read, in chunks of the same examples.

    A regression that explains less than `least` of the original's variance counts as lost.
    """
    n_examples, mine, wanted = sum(map(len, theirs)), output.rows(ours), output.rows(theirs)
    explained = _explained(mine, wanted)
    is_lost = bool(len(explained)) and explained.mean() < least
    is_presumed = not output.loss and len(output.shape) == 1 and _are_like_logits(wanted)
    if not output.classifies and not is_presumed:
        value = explained.mean() if len(explained) else np.allclose(mine, wanted, 1e-3, 0)
        return Agreement(float(value), "R²", bool(is_lost and n_examples >= _LEAST_EXAMPLES))
    if output.presumed_loss.squashing == "Sigmoid":
        chosen, right = mine > 0, wanted > 0
        commonest = right.mean(0) > 0.5
    else:
        chosen, right = (
            np.concatenate([output.class_rows(x).argmax(1) for x in each])
            for each in (ours, theirs)
        )
        commonest = np.bincount(right).argmax()
    equal, constant = np.mean(chosen == right), np.mean(right == commonest)
    is_at_chance = equal <= constant + np.sqrt(constant * (1 - constant) / len(right))
    can_tell = n_examples >= _LEAST_EXAMPLES and (1 - constant) * right.size >= _LEAST_UNCOMMON
    # Where one class is nearly all, or the classes are only presumed, the logits must be lost too.
    is_sure = is_lost or (output.classifies and constant < 0.75)
    kind, matters = "equal classes", (chosen != commonest) | (right != commonest)
    if right.size > n_examples and constant > BACKGROUND and matters.any():
        kind, equal = "equal classes outside the background", np.mean((chosen == right)[matters])
    return Agreement(float(equal), kind, bool(is_at_chance and can_tell and is_sure))
