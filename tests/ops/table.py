"""The table of op cases. Its rows are the ``CASES`` of every ``cases_*.py`` file in this folder.

One row buys every check in ``checks.py``. A registered op that no row names fails the suite.
"""

import importlib
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache
from pathlib import Path

import numpy as np

BATCH, WIDTH = 3, 5


class Draw:
    """Seeded inputs. The floats are float64, with values that float32 holds exactly."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def exactly(self, values):
        return np.asarray(values, np.float32).astype(np.float64)

    def normal(self, *shape):
        return self.exactly(self.rng.normal(size=shape))

    def positive(self, *shape):
        return self.exactly(self.rng.uniform(0.5, 2, shape))

    def nonzero(self, *shape):
        return self.exactly(self.positive(*shape) * self.rng.choice([-1, 1], shape))

    def fraction(self, *shape):
        return self.exactly(self.rng.uniform(0.1, 0.9, shape))

    def distinct(self, *shape):
        """Values from -8 to 8 that are clear of one another and of every multiple of a half."""
        count = int(np.prod(shape))
        order = self.rng.permutation(count).reshape(shape)
        halves, rest = np.divmod((order + 0.5) * 32 / max(count, 1), 1)
        return self.exactly((halves + 0.1 + 0.8 * rest) / 2 - 8)

    def integers(self, low, high, *shape, dtype=np.int32):
        return np.asarray(self.rng.integers(low, high, shape), dtype)

    def booleans(self, *shape):
        return np.asarray(self.rng.random(shape) < 0.5)


@dataclass(frozen=True)
class Case:
    """One row.

    Attributes
    ----------
    ops : str
        The op types that the row tests, then optionally a slash and a label for the variant, as in
        ``"Relu ReluGrad"`` or ``"Conv2D/strided"``. Each type must turn up in the row's graph, its
        gradients or its plans.
    build : callable
        Takes a placeholder for each input, and returns a tensor or a sequence of them.
    oracle : callable
        The same function in NumPy, on float64 arrays. It must not use slimnet.
    inputs : callable
        Takes a `Draw`, a batch size and a width, and returns the arrays. The checks vary whichever
        of the two sizes the shapes depend on.
    order : int
        How many times the op can be differentiated, up to 2.
    variables : int
        The first so many inputs are variables. The oracle returns their new values last.
    needs : str
        What the builder must know of its inputs: ``"nothing"``, ``"rank"`` or ``"sizes"``.
    infers_sizes : bool
        False if an output's shape depends on the inputs' values.
    typed_oracle : bool
        Whether the oracle takes the graph's ``dtype``, as that of a random stream must.
    """

    ops: str
    build: Callable
    oracle: Callable
    inputs: Callable
    _: KW_ONLY
    order: int = 2
    variables: int = 0
    needs: str = "nothing"
    infers_sizes: bool = True
    typed_oracle: bool = False

    @property
    def types(self):
        return self.ops.partition("/")[0].split()

    def __str__(self):
        return "-".join(filter(None, [self.types[0], self.ops.partition("/")[2]]))

    def arrays(self, batch=BATCH, width=WIDTH):
        return [np.asarray(array) for array in self.inputs(Draw([batch, width]), batch, width)]

    def varies(self, **sizes):
        """Tell whether another batch size or width gives other shapes."""
        return [x.shape for x in self.arrays(**sizes)] != [x.shape for x in self.arrays()]


@cache
def all_cases():
    files = sorted(Path(__file__).parent.glob("cases_*.py"))
    modules = [importlib.import_module(f"tests.ops.{file.stem}") for file in files]
    return [case for module in modules for case in module.CASES]
