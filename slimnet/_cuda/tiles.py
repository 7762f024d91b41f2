"""How a product is shared out among blocks: the tile that each takes, and the parts of a sum."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from slimnet._base.shapes import ceil_div


class Tile(NamedTuple):
    """What a block multiplies at a time, the sums that each thread holds, and the threads."""

    rows: int
    columns: int
    terms: int
    own_rows: int = 4
    own_columns: int = 4
    threads: int = 256

    @property
    def n_groups(self) -> int:
        """How many threads share the terms of each sum."""
        return self.threads * self.own_rows * self.own_columns // (self.rows * self.columns)


class Problem(NamedTuple):
    """The sizes of some products, and how many elements of each operand are copied at once."""

    n_rows: int
    n_columns: int
    n_terms: int
    n_matrices: int = 1
    image_run: int = 1
    right_run: int = 1

    def n_tiles(self, tile: Tile) -> int:
        """Return how many cover the results."""
        n_down, n_across = ceil_div(self.n_rows, tile.rows), ceil_div(self.n_columns, tile.columns)
        return n_down * n_across * self.n_matrices


# Of 32 tiles, these eight did best together on 301 products of the benchmark networks, on an H100.
TILES = {
    "float32": [
        Tile(32, 8, 64, threads=128), Tile(32, 16, 16, threads=128), Tile(32, 16, 32, threads=128),
        Tile(32, 32, 32), Tile(64, 16, 32, 8, threads=128), Tile(64, 32, 32, 8),
        Tile(64, 64, 32, 8), Tile(128, 8, 16, threads=128),
    ],
    "float64": [Tile(32, 32, 32), Tile(64, 16, 16, threads=128)],
}  # fmt: skip

# Nanoseconds, fitted to those products' times by non-negative least squares. The first of a pair
# is for each that a multiprocessor does, and the second for each that one thread waits for.
_COSTS = {
    "products": (0.00446, 0.138),
    "reads": (0.00183, 0.419),
    "image_copies": (0.0895, 0),
    "right_copies": (0.0782, 0),
    "rounds": (0.255, 72.5),
    "results": (0.0402, 23.1),
    "shares": (0.0466, 0.345),
    "threads": (0.483, 0),
}
_COST_OF_A_SPLIT, _COST_OF_A_PARTIAL_SUM = 1310, 0.468
# A thread's float32 sum does not drift over so many terms.
_LONGEST_SUM = 2048
_MAX_SCRATCH_ELEMENTS = 2**24


def _duration(problem: Problem, tile: Tile, part_terms: int, n_multiprocessors: int) -> float:
    """Estimate a product's nanoseconds, but for those that every launch takes."""
    n_rounds = ceil_div(part_terms, tile.terms)
    n_parts = max(ceil_div(problem.n_terms, part_terms), 1)
    n_waves = ceil_div(problem.n_tiles(tile) * n_parts, n_multiprocessors)
    area = tile.rows * tile.columns
    of_a_block = {
        "products": n_rounds * tile.terms * area,
        "reads": n_rounds * tile.terms * area * (1 / tile.own_rows + 1 / tile.own_columns),
        "image_copies": n_rounds * tile.terms * tile.rows / problem.image_run,
        "right_copies": n_rounds * tile.terms * tile.columns / problem.right_run,
        "rounds": n_rounds * tile.threads,
        "results": area,
        "shares": area * tile.n_groups,
        "threads": tile.threads,
    }
    total = sum(
        of_a_block[name] * (shared * n_waves + own / tile.threads)
        for name, (shared, own) in _COSTS.items()
    )
    if n_parts == 1:
        return total
    n_partial_sums = problem.n_rows * problem.n_columns * problem.n_matrices * n_parts
    return total + _COST_OF_A_SPLIT + _COST_OF_A_PARTIAL_SUM * n_partial_sums / n_multiprocessors


def _splits(problem: Problem, tile: Tile, n_multiprocessors: int) -> list[int]:
    """Return how many terms a part might have."""
    n_results = problem.n_rows * problem.n_columns * problem.n_matrices
    n_terms, most = max(problem.n_terms, 1), max(_MAX_SCRATCH_ELEMENTS // n_results, 1)
    least = ceil_div(n_terms, _LONGEST_SUM * tile.n_groups)
    filling = (n * n_multiprocessors // problem.n_tiles(tile) for n in (0, 1, 2, 4))
    counts = {min(max(n, least), most) for n in filling}
    return sorted({ceil_div(n_terms, n * tile.terms) * tile.terms for n in counts})


def choose(
    problem: Problem, element: str, n_multiprocessors: int, may_split: bool = True
) -> tuple[Tile, int]:
    """Return the tile, and the terms of a part, with which a product should finish first."""
    return _quickest(problem, tuple(TILES[element]), n_multiprocessors, may_split)


# A run of `shrink` plans the same products dozens of times.
@lru_cache(4096)
def _quickest(
    problem: Problem, tiles: tuple[Tile, ...], n_multiprocessors: int, may_split: bool
) -> tuple[Tile, int]:
    whole = [max(problem.n_terms, 1)]
    choices = (
        (tile, part_terms)
        for tile in tiles
        for part_terms in (_splits(problem, tile, n_multiprocessors) if may_split else whole)
    )
    return min(choices, key=lambda pair: _duration(problem, pair[0], pair[1], n_multiprocessors))
