"""A series of checkpoints, of which only the newest few are kept."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from slimnet._formats import bundle, checkpoint, checkpoint_state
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
        checkpoint.write_checkpoint(prefix, values)
        if state_file is None:
            return prefix
        # Under another spelling of its path, the new checkpoint must not pass for an old one.
        index = os.path.realpath(bundle.index_path(prefix))
        series = [
            x for x in self.kept.items() if os.path.realpath(bundle.index_path(x[0])) != index
        ]
        series.append((prefix, time.time()))
        n_old = int(max(len(series) - self._max_to_keep, 0))
        checkpoint_state.write_state(folder, [path for path, _ in series[n_old:]], state_file)
        self.kept = dict(series[n_old:])
        for path, written in series[:n_old]:
            if written > self._spare_after:
                self._spare_after += self._spare_interval
            else:
                checkpoint.remove_checkpoint(path)
        return prefix

    def recover(self, prefixes: Iterable[PathLike]) -> None:
        """Make the series those of these checkpoints that exist, which are given oldest first."""
        paths = filter(checkpoint.checkpoint_exists, map(os.fsdecode, prefixes))
        self.kept = {path: os.path.getmtime(bundle.index_path(path)) for path in paths}

    def resume(self, save_path: PathLike) -> None:
        """Take over the series ``save_path-N`` from an earlier process, less its partial files."""
        save_path = os.fsdecode(save_path)
        folder = os.path.dirname(save_path)
        os.makedirs(folder or os.curdir, exist_ok=True)
        state = checkpoint_state.get_checkpoint_state(folder)
        if state is not None and not self.kept:
            # The list may also name checkpoints elsewhere, which are not this series' to delete.
            is_member = re.compile(re.escape(save_path) + r"-\d+").fullmatch
            self.recover(path for path in state.all_model_checkpoint_paths if is_member(path))
        state_path = os.path.join(folder, checkpoint_state.STATE_FILE)
        for start, middle in ((save_path, rf"-\d+{bundle.FILE_ENDING}"), (state_path, "")):
            for path in bundle.files_of(start, middle + PARTIAL_ENDING):
                os.remove(path)
