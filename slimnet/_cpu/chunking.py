"""Decides whether some steps make a pipeline, and how it divides the batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from slimnet._base.shapes import ceil_div
from slimnet._cpu.pipeline import LONGEST

# What the heaviest stage touches of a chunk. With the next chunk and the weights, that is about
# all that a second-level cache holds.
CHUNK_BYTES = 256 * 1024
# Beyond these, a stage pushes out of even the last cache what the next one was to find there.
MOST_IMAGE_BYTES = 6 * 1024 * 1024
MOST_WEIGHT_BYTES = 400 * 1024
# With less than this for each thread, the whole batch stays in the cache without help.
LEAST_THREAD_BYTES = 128 * 1024
# More shares let a thread that is ahead help the others, but each one packs the weights and has a
# gradient of its own to add. So a share takes at least this many times the weights' bytes.
_MOST_SHARES_PER_THREAD, _SHARE_OVER_WEIGHTS = 4, 32
# How much of the threads' time the last round of chunks may leave idle.
_MOST_IDLE = 0.07


class Chunking(NamedTuple):
    """A batch of `n_images` in chunks of so many `images`, which are dealt into shares."""

    n_images: int
    images: int
    n_shares: int
    threads: int


def chunking(n_images: int, loads: Sequence[tuple[int, int]], threads: int) -> Chunking | None:
    """Return how a pipeline would divide a batch, or None if it would not pay.

    Each load is a stage's bytes for one image, and its other bytes.
    """
    image_bytes = max(per_image for per_image, _ in loads)
    weight_bytes = sum(others for _, others in loads)
    # Half of the stages are spare, for the steps that a pipeline repeats from earlier ones.
    if (
        len(loads) > LONGEST // 2
        or image_bytes > MOST_IMAGE_BYTES
        or weight_bytes > MOST_WEIGHT_BYTES
    ):
        return None
    if n_images < 2 or n_images * image_bytes < threads * LEAST_THREAD_BYTES:
        return None
    most = min(CHUNK_BYTES // image_bytes, n_images // (2 * threads))
    for images in range(max(most, 1), 0, -1):
        n_chunks = ceil_div(n_images, images)
        if 2 * images * image_bytes < weight_bytes:
            # Each chunk would spend its time on loading the weights again.
            return None
        if threads == 1:
            return Chunking(n_images, images, 1, 1)
        if ceil_div(n_chunks, threads) * threads * images <= n_images * (1 + _MOST_IDLE):
            worth = n_images * image_bytes // (threads * _SHARE_OVER_WEIGHTS * weight_bytes or 1)
            n_shares = threads * max(min(worth, _MOST_SHARES_PER_THREAD), 1)
            return Chunking(n_images, images, min(n_shares, n_chunks), threads)
    return None
