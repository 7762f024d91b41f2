"""The check that a session is fit to train or to evaluate."""

from __future__ import annotations

from slimnet._graph.graph import GraphKeys
from slimnet._runtime.session import Session


def uninitialized_names(session: Session) -> list[str]:
    """Return the names of the global and local variables that have no value."""
    keys = GraphKeys.GLOBAL_VARIABLES, GraphKeys.LOCAL_VARIABLES
    names = [variable.op.name for key in keys for variable in session.graph.get_collection(key)]
    return [name for name in names if not session._has_value(name)]


def require_ready(missing: list[str], checkpoint: str | None) -> None:
    """Raise RuntimeError if any variables are `missing`."""
    if missing:
        done = "Init operations" if checkpoint is None else f"Restoring {checkpoint}"
        raise RuntimeError(
            f"{done} did not make model ready. Variables not initialized: {', '.join(missing):.800}"
        )
