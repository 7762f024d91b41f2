"""A series of checkpoints, of which only the newest few are kept."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from slimnet._formats import bundle, checkpoint, checkpoint_state
from slimnet._formats import checkpoint_marks as marks
from slimnet._formats.atomic import PARTIAL_ENDING, PathLike


class CheckpointWriter:
    """Writes arrays as checkpoints, lists them in their folder, and deletes the old ones.

    Attributes
    ----------
    kept : dict
        The prefix of each checkpoint of the series, oldest first, with the time it was written.
    """

    def __init__(self, max_to_keep: int | None = 5, keep_every_hours: float = math.inf) -> None:
        if max_to_keep is not None and max_to_keep < 0:
            raise ValueError(f"max_to_keep must be None, zero or more, not {max_to_keep}")
        self.kept: dict[str, float] = {}
        self._max_to_keep = max_to_keep or math.inf
        self._spare_interval = 3600 * keep_every_hours
        self._spare_after = time.time() + self._spare_interval

    def save(
        self,
        values: Mapping[str, Any],
        prefix: PathLike,
        state_file: str | None = checkpoint_state.STATE_FILE,
    ) -> str:
        """Write a checkpoint and return its prefix. With no `state_file` it joins no series."""
        prefix = os.fsdecode(prefix)
        folder = os.path.dirname(prefix)
        os.makedirs(folder or os.curdir, exist_ok=True)
        if state_file is None:
            checkpoint.write_checkpoint(prefix, values)
            return prefix
        # Under another spelling of its path, the new checkpoint must not pass for an old one.
        identity = marks.identity_of(prefix)
        series = [x for x in self.kept.items() if marks.identity_of(x[0]) != identity]
        series.append((prefix, time.time()))
        n_old = int(max(len(series) - self._max_to_keep, 0))
        spare_after, unwanted = self._spare_after, []
        for path, written in series[:n_old]:
            if written > spare_after:
                spare_after += self._spare_interval
            elif checkpoint.checkpoint_exists(path):
                unwanted.append(path)
        # Whatever an interrupted save has left stays until there is a newer checkpoint.
        left = self._unlisted_leftovers(folder, state_file)
        # A save that fails must not take with it an unlisted checkpoint that it was to replace.
        is_spared = checkpoint.checkpoint_exists(prefix) and not marks.is_listed(prefix, state_file)
        dropped = [path for path in unwanted if marks.is_listed(path, state_file)]
        with marks.marked([prefix] * (not is_spared) + dropped, state_file):
            checkpoint.write_checkpoint(prefix, values)
            checkpoint_state.write_state(folder, [path for path, _ in series[n_old:]], state_file)
            self.kept, self._spare_after = dict(series[n_old:]), spare_after
            for path in unwanted:
                checkpoint.remove_checkpoint(path)
        for path in left:
            marks.settle(path, state_file)
        return prefix

    def _unlisted_leftovers(self, folder: str, state_file: str) -> list[str]:
        """Clear up after killed saves, but for the checkpoints that they left unlisted."""
        unlisted = []
        for path in marks.abandoned(folder, state_file):
            marks.remove_partial_files(path, state_file)
            if marks.is_listed(path, state_file):
                marks.settle(path, state_file)
            else:
                unlisted.append(path)
        return unlisted

    def recover(self, prefixes: Iterable[PathLike]) -> None:
        """Make the series those of these checkpoints that exist, which are given oldest first."""
        paths = filter(checkpoint.checkpoint_exists, map(os.fsdecode, prefixes))
        self.kept = {path: os.path.getmtime(bundle.index_path(path)) for path in paths}

    def resume(self, save_path: PathLike) -> None:
        """Take over the series ``save_path-N`` from an earlier process, and clear up after it."""
        save_path = os.fsdecode(save_path)
        folder = os.path.dirname(save_path)
        os.makedirs(folder or os.curdir, exist_ok=True)
        state = checkpoint_state.get_checkpoint_state(folder)
        if state is not None and not self.kept:
            # The list may also name checkpoints elsewhere, which are not this series' to delete.
            is_member = re.compile(re.escape(save_path) + r"-\d+").fullmatch
            self.recover(path for path in state.all_model_checkpoint_paths if is_member(path))
        for path in self._unlisted_leftovers(folder, checkpoint_state.STATE_FILE):
            marks.settle(path, checkpoint_state.STATE_FILE)
        for path in bundle.files_of(save_path, rf"-\d+{bundle.FILE_ENDING}{PARTIAL_ENDING}"):
            os.remove(path)
