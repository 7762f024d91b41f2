"""`SlimClassifier` beside scikit-learn's `MLPClassifier`: ``python -m benchmarks.estimators``.

Both get the same standardized float32 data, layers, batch size and epochs, and are otherwise at
their defaults.
"""

from __future__ import annotations

import time
import warnings
from typing import Any

import numpy as np

import slimnet as sn

# The hidden layers and the epochs.
PROBLEMS = {
    "digits": ((100,), 100),
    "table": ((128, 64), 30),
    "wide table": ((256, 128), 20),
}
BATCH_SIZES = [64, 200]
LIBRARIES = ["slimnet", "scikit-learn"]


def _data(problem: str) -> list[Any]:
    from sklearn import datasets, model_selection, preprocessing

    if problem == "digits":
        x, y = datasets.load_digits(return_X_y=True)
    else:
        n_features = 784 if problem == "wide table" else 50
        x, y = datasets.make_classification(
            10_000, n_features, n_informative=20, n_redundant=n_features // 2, n_classes=5,
            random_state=0,
        )  # fmt: skip
    x = preprocessing.scale(x).astype(np.float32)
    return model_selection.train_test_split(x, y, random_state=0)


def _estimator(library: str, problem: str, batch_size: int, seed: int = 0) -> Any:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    layers, epochs = PROBLEMS[problem]
    shared = {"hidden_layer_sizes": layers, "batch_size": batch_size, "random_state": seed}
    if library == "slimnet":
        return sn.sklearn.SlimClassifier(epochs=epochs, **shared)
    warnings.simplefilter("ignore", ConvergenceWarning)
    return MLPClassifier(max_iter=epochs, n_iter_no_change=epochs, **shared)


class Fit:
    """One whole call of `fit`, and the accuracy on a quarter of the data that it has not seen."""

    params = (list(PROBLEMS), BATCH_SIZES, LIBRARIES)
    param_names = ("problem", "batch_size", "library")
    number, repeat, warmup_time, timeout = 1, 3, 0, 300

    def setup(self, problem: str, batch_size: int, library: str) -> None:
        self.x, self.x_test, self.y, self.y_test = _data(problem)
        # This loads what either library imports on first use.
        _estimator(library, problem, batch_size).fit(self.x[:batch_size], self.y[:batch_size])

    def time_fit(self, problem: str, batch_size: int, library: str) -> None:
        _estimator(library, problem, batch_size).fit(self.x, self.y)

    def track_accuracy(self, problem: str, batch_size: int, library: str) -> float:
        estimator = _estimator(library, problem, batch_size).fit(self.x, self.y)
        return float(estimator.score(self.x_test, self.y_test))

    track_accuracy.unit = "accuracy"  # type: ignore[attr-defined]


def main() -> None:
    """Print the least time and the mean accuracy over three seeds."""
    print("problem, batch size, library: wall seconds, CPU seconds, accuracy")
    for problem in PROBLEMS:
        for batch_size in BATCH_SIZES:
            for library in LIBRARIES:
                case, runs = Fit(), []
                case.setup(problem, batch_size, library)
                for seed in range(3):
                    estimator = _estimator(library, problem, batch_size, seed)
                    start = np.array([time.perf_counter(), time.process_time()])
                    estimator.fit(case.x, case.y)
                    seconds = [time.perf_counter(), time.process_time()] - start
                    runs.append([*seconds, estimator.score(case.x_test, case.y_test)])
                (wall, cpu, _), accuracy = np.min(runs, 0), np.mean(runs, 0)[2]
                print(f"{problem}, {batch_size}, {library}: {wall:.3f}, {cpu:.3f}, {accuracy:.2%}")


if __name__ == "__main__":
    main()
