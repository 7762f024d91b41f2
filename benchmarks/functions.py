"""Calls of traced functions and of eager ops, with NumPy arrays in and out.

``python -m benchmarks.functions`` prints their CPU time, beside JAX's if it is installed.
"""

import importlib.util
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import slimnet as sn


def small(x: Any, xp: Any = np) -> Any:
    return xp.sum(xp.tanh(x) ** 2)


def rosenbrock(x: Any, xp: Any = np) -> Any:
    return xp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


class Calls:
    """Warm calls, and the first."""

    params = ([10, 1000, 100_000],)
    param_names = ("size",)

    def setup(self, size: int) -> None:
        self.x = np.random.default_rng(0).normal(size=size)
        self.small, self.rosenbrock = sn.function(small), sn.value_and_grad(rosenbrock)
        self.small(self.x), self.rosenbrock(self.x)
        with sn.eager():
            self.tensor = sn.constant(self.x)

    def time_small_function(self, size: int) -> None:
        self.small(self.x)

    def time_rosenbrock_gradient(self, size: int) -> None:
        self.rosenbrock(self.x)

    def time_first_rosenbrock_gradient(self, size: int) -> None:
        sn.value_and_grad(rosenbrock)(self.x)

    def time_eager_op(self, size: int) -> None:
        sn.tanh(self.tensor)


def _microseconds(call: Callable[[], Any]) -> float:
    timer = timeit.Timer(call, timer=time.process_time)
    n_calls = max(int(0.03 / max(min(timer.repeat(3, 1)), 1e-6)), 1)
    return 1e6 * float(np.median(timer.repeat(9, n_calls))) / n_calls


def _jax_calls(x: np.ndarray) -> dict[str, Callable[[], Any]]:
    import jax

    jax.config.update("jax_enable_x64", True)
    total = jax.jit(lambda x: small(x, jax.numpy))
    both = jax.jit(jax.value_and_grad(lambda x: rosenbrock(x, jax.numpy)))
    return {
        "JAX small_function": lambda: np.asarray(total(x)),
        "JAX rosenbrock_gradient": lambda: [np.asarray(part) for part in both(x)],
    }


def main() -> None:
    for size in Calls.params[0]:
        bench = Calls()
        bench.setup(size)
        methods = {name[5:]: getattr(bench, name) for name in vars(Calls) if name[:5] == "time_"}
        calls = {name: lambda f=method, n=size: f(n) for name, method in methods.items()}
        calls["NumPy small_function"] = lambda x=bench.x: small(x)
        if importlib.util.find_spec("jax"):
            calls |= _jax_calls(bench.x)
        for name, call in calls.items():
            print(f"{size:7} {name:28} {_microseconds(call):9.1f} us")


if __name__ == "__main__":
    main()
