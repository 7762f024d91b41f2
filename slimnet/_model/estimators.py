"""Multi-layer perceptrons as scikit-learn estimators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from slimnet._base.dtypes import Array
from slimnet._data.arrays import as_numbers, as_sample_weights
from slimnet._data.moments import is_blurred_in_float32
from slimnet._graph.operation import Tensor
from slimnet._model.arguments import non_negative, positive_integer
from slimnet._model.budget import Budget
from slimnet._model.fitting.options import DEFAULT_BATCH_SIZE
from slimnet._model.model import Model
from slimnet._model.penalty import chosen_alpha, sparse_factors
from slimnet._model.stock_networks import Activation, epochs_for, logits_shape, mlp, mlp_rate
from slimnet._ops.activations import relu, sigmoid, tanh

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.class_weight import compute_sample_weight
    from sklearn.utils.extmath import softmax
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.sparsefuncs import mean_variance_axis
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
except ImportError as error:
    raise ImportError(
        "slimnet.sklearn needs scikit-learn 1.6 or later, which the `sklearn` extra installs"
    ) from error

_LEAST_EPOCHS, _MOST_STEPS_TO_SETTLE, _STEPS_TIMES_ALPHA = 100, 1500, 5
_STRENGTH_FOR_NOISE, _LBFGS_EPOCHS = 5, 300
_FEATURES: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}
_ACTIVATIONS: dict[str, Activation] = {
    "relu": relu,
    "tanh": tanh,
    "logistic": sigmoid,
    "identity": None,
}


def _weighted(x: Any, y: Array, sample_weight: Any, batch_size: int) -> tuple[Any, Array, Any]:
    """Return the examples that count, and their weights with a mean of 1, or None."""
    weights = np.ones(len(y))
    if sample_weight is not None:
        weights = as_sample_weights(sample_weight, len(y), np.float64)
        weights = weights / weights.max()
        if not weights.all():
            x, y, weights = (array[weights > 0] for array in (x, y, weights))
    if len(y) <= batch_size:
        x = x.toarray() if issparse(x) else x
        # In one batch a weight is a repeat, but many steps would magnify their different rounding.
        table = np.column_stack([x, y])
        order = np.lexsort(table.T)
        starts = np.flatnonzero(np.r_[True, (table[order[1:]] != table[order[:-1]]).any(1)])
        x, y, weights = x[order[starts]], y[order[starts]], np.add.reduceat(weights[order], starts)
        weights /= weights.max()
    # `Model` divides by the number of examples, which is now the sum of the weights.
    return x, y, None if weights.min() == 1 else weights / weights.mean()


def _for_sparse(sparse: Any, weights: Array | None) -> Array:
    """Return the factors that take standardized features to the scale of `sparse_factors`."""
    _, variances = mean_variance_axis(sparse.astype(float), 0, weights)
    factors: Array = np.sqrt(variances) * sparse_factors(sparse)
    return factors


class _SlimEstimator(BaseEstimator):  # type: ignore[misc]
    # What an estimator that the first release pickled has for the later parameters.
    optimizer: Any = None
    weight_decay: float = 0.0
    validation_split: float | None = None
    patience: int | None = None
    class_weight: Any = None

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        budget: Budget | float | None = None,
        alpha: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: Any = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.0,
        validation_split: float | None = None,
        patience: int | None = None,
        standardize: bool = True,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.budget = budget
        self.alpha = alpha
        self.epochs = epochs
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation_split = validation_split
        self.patience = patience
        self.standardize = standardize
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _examples(self, X: Any, y: Any) -> tuple[Any, Array]:
        # If this fit fails, the last one's model must not answer under new columns or classes.
        if hasattr(self, "model_"):
            delattr(self, "model_")
        x, y = validate_data(self, X, y, multi_output=True, **_FEATURES)
        return x, y.toarray() if issparse(y) else y

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", ()))
        if names and sorted(map(str, getattr(X, "columns", ()))) == sorted(names):
            X = X[names]
        return validate_data(self, X, reset=False, **_FEATURES)

    def _seed(self) -> int:
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**63))
        return int(check_random_state(self.random_state).randint(2**31))

    def _options(self, y: Array, alpha: float, batch_size: int) -> dict[str, Any]:
        """Return the arguments of `Model.fit`, with a length and a rate that suit the table."""
        names = "batch_size optimizer weight_decay validation_split patience verbose"
        epochs, rate = self.epochs, self.learning_rate
        if epochs is None and self.optimizer == "lbfgs":
            epochs = _LBFGS_EPOCHS
        elif epochs is None:
            # The weaker the penalty, the more there is to learn and the longer it takes to settle.
            n_steps = min(_MOST_STEPS_TO_SETTLE, _STEPS_TIMES_ALPHA / alpha if alpha else math.inf)
            epochs = max(_LEAST_EPOCHS, epochs_for(n_steps, len(y), batch_size))
        epochs = positive_integer(epochs, "epochs")
        if rate is None and self.optimizer is None:
            rate = mlp_rate(epochs, len(y), batch_size, alpha * y.size > _STRENGTH_FOR_NOISE)
        given = {name: getattr(self, name) for name in names.split()}
        return given | {"epochs": epochs, "learning_rate": rate}

    def _train(
        self, x: Any, y: Array, sample_weight: Any, output_shape: tuple[int, ...], loss: str,
        class_weight: Any = None,
    ) -> Self:  # fmt: skip
        if self.activation not in _ACTIVATIONS:
            names = ", ".join(map(repr, _ACTIVATIONS))
            raise ValueError(f"`activation` is one of {names}, not {self.activation!r:.80}")
        activation, seed = _ACTIVATIONS[self.activation], self._seed()
        sizes = np.atleast_1d(self.hidden_layer_sizes).tolist()
        widths = [positive_integer(size, "hidden_layer_sizes") for size in sizes]
        given = DEFAULT_BATCH_SIZE if self.batch_size is None else self.batch_size
        batch_size = positive_integer(given, "batch_size")
        x, y, weights = _weighted(x, y, sample_weight, batch_size)
        if self.alpha is None:
            columns = y.reshape(len(y), -1)
            alpha = chosen_alpha(
                x, columns, loss, widths, seed, activation, weights, self.standardize
            )
        else:
            alpha = non_negative(self.alpha, "`alpha`")
        damping = _for_sparse(x, weights) if issparse(x) and self.standardize else None

        def network(features: Tensor) -> Tensor:
            features = (
                features if damping is None else features * damping.astype(features.dtype.numpy)
            )
            return mlp(features, widths, output_shape, activation=activation, alpha=alpha)

        is_blurred = loss == "mse" and is_blurred_in_float32(y)
        model = Model(
            network, x.shape[1:], loss=loss, seed=seed, standardize=self.standardize,
            dtype=np.float64 if is_blurred else x.dtype,
        )  # fmt: skip
        options = self._options(y, alpha, batch_size)
        options |= {"sample_weight": weights, "class_weight": class_weight}
        if self.budget is None:
            history = model.fit(x, y, **options)
        else:
            budget: Any = self.budget
            budget = Budget(flops=float(budget)) if isinstance(budget, Real) else budget
            model = model.shrink(x, y, budget, **options)
            assert model.report is not None
            history = model.report.history
        if hasattr(self, "feature_names_in_"):
            model.columns = {"inputs": {"input": self.feature_names_in_.tolist()}}
        self.model_: Model = model
        self.alpha_, self.loss_curve_ = alpha, history["loss"]
        self.validation_loss_curve_ = history.get("val_loss")
        return self


class SlimClassifier(ClassifierMixin, _SlimEstimator):  # type: ignore[misc]
    """A multi-layer perceptron that classifies, and that can be shrunk to a budget as it trains.

    It computes in float32 if `X` is float32, and otherwise in float64.

    Parameters
    ----------
    hidden_layer_sizes : tuple of int
        The widths that training starts from.
    activation : {"relu", "tanh", "logistic", "identity"}
    budget : Budget or float, optional
        The most that the fitted network may cost. A number is ``Budget(flops=number)``.
    alpha : float, optional
        Half of this, times the sum of the squared weights, is added to the mean loss. By default
        it is chosen on held-out rows, and then all rows are trained on.
    epochs : int, optional
        The default is 100, or for a small table as many as make up to 1,500 steps.
    batch_size : int, optional
        The default is 64.
    optimizer : "lbfgs", optional
        As for `Model.fit`. An epoch is then one iteration, and the default is up to 300.
    learning_rate : float, optional
        The peak of `Model.fit`'s schedule. By default it is lower for a long run.
    weight_decay, validation_split, patience
        As for `Model.fit`.
    class_weight : "balanced" or dict, optional
        A factor for each label, or for several targets a list of such dicts. In a multi-label
        problem it weighs the 0s and the 1s of each column.
    standardize : bool
        Whether each feature is shifted and scaled, as part of the network.
        Sparse features are scaled so that rare ones stay small.
    random_state : int, RandomState or Generator, optional
    verbose : int
        1 draws a progress bar.

    Attributes
    ----------
    model_ : Model
        The fitted network, to `Model.export` or to `Model.save`.
    classes_ : array, or list of array
        A list has the classes of each of several targets.
    alpha_ : float
        The `alpha` that was given or chosen.
    loss_curve_, validation_loss_curve_ : list of float
        The loss of each epoch. Without `validation_split` the second is None.
    n_features_in_, feature_names_in_
        As everywhere in scikit-learn.

    Examples
    --------
    >>> classifier = sn.sklearn.SlimClassifier((32,), budget=0.25, random_state=0)
    >>> classifier.fit([[0], [1], [4], [5]], ["low", "low", "high", "high"]).predict([[6]])
    array(['high'], dtype='<U4')
    >>> classifier.model_.widths
    {'hidden1': 8, 'outputs': 2}
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: str = "relu",
        *,
        budget: Budget | float | None = None,
        alpha: float | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        optimizer: Any = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.0,
        validation_split: float | None = None,
        patience: int | None = None,
        class_weight: Any = None,
        standardize: bool = True,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            hidden_layer_sizes, activation, budget=budget, alpha=alpha, epochs=epochs,
            batch_size=batch_size, optimizer=optimizer, learning_rate=learning_rate,
            weight_decay=weight_decay, validation_split=validation_split, patience=patience,
            standardize=standardize, random_state=random_state, verbose=verbose,
        )  # fmt: skip
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
            Labels of any type. Several columns of 0 and 1 are a multi-label problem.
        sample_weight : array_like of shape (n_samples,), optional
            The loss is divided by their sum, so only their ratios matter.

        Returns
        -------
        self
        """
        x, y = self._examples(X, y)
        y = column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y
        check_classification_targets(y)
        self._y_type = y.dtype
        self._is_multilabel = y.ndim == 2 and y.dtype.kind in "biuf" and np.isin(y, (0, 1)).all()
        if self._is_multilabel:
            self.classes_: Any = np.arange(y.shape[1])
            loss = "binary_cross_entropy"
            return self._train(x, y, sample_weight, y.shape[1:], loss, self.class_weight)
        if self.class_weight is not None:
            factors = compute_sample_weight(self.class_weight, y)
            if sample_weight is not None:
                factors *= as_sample_weights(sample_weight, len(y), np.float64)
            sample_weight = factors
        columns = [np.unique(column, return_inverse=True) for column in y.reshape(len(y), -1).T]
        classes, codes = zip(*columns, strict=True)
        shape = logits_shape([len(labels) for labels in classes])
        if shape[-1] < 2:
            raise ValueError(f"y has one class, {y.flat[0]}, and a classifier needs two or more")
        self.classes_ = classes[0] if y.ndim == 1 else list(classes)
        labels = np.column_stack(codes).reshape(y.shape)
        return self._train(x, labels, sample_weight, shape, "cross_entropy")

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class.

        Returns
        -------
        array of shape (n_samples, n_classes), or list of them
            A list has one for each target. In a multi-label problem the columns are the labels.
        """
        x = self._inputs(X)
        if not isinstance(self.classes_, list):
            return self.model_.predict_proba(x)
        pairs = zip(self.model_.predict(x).swapaxes(0, 1), self.classes_, strict=True)
        return [softmax(logits[:, : len(labels)]) for logits, labels in pairs]

    def predict(self, X: Any) -> Any:
        """Return the likeliest labels, in the shape and the type of `y`."""
        probabilities = self.predict_proba(X)
        if self._is_multilabel:
            return (probabilities > 0.5).astype(self._y_type)
        if not isinstance(self.classes_, list):
            return self.classes_[probabilities.argmax(1)]
        pairs = zip(self.classes_, probabilities, strict=True)
        return np.column_stack([labels[each.argmax(1)] for labels, each in pairs])


class SlimRegressor(RegressorMixin, _SlimEstimator):  # type: ignore[misc]
    """A multi-layer perceptron for least squares, which can be shrunk to a budget as it trains.

    It computes in float32 if `X` is float32 and that keeps the targets' digits, or else in float64.

    Parameters
    ----------
    hidden_layer_sizes, activation, budget, alpha, epochs, batch_size, optimizer, learning_rate
        As for `SlimClassifier`.
    weight_decay, validation_split, patience
        As for `Model.fit`.
    standardize : bool
        Whether each feature and each target is shifted and scaled, as part of the network.
        Sparse features are scaled so that rare ones stay small.
    random_state, verbose
        As for `SlimClassifier`.

    Attributes
    ----------
    model_, alpha_, loss_curve_, validation_loss_curve_, n_features_in_, feature_names_in_
        As for `SlimClassifier`.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 200)[:, None]
    >>> regressor = sn.sklearn.SlimRegressor(random_state=0).fit(x, 100 * x[:, 0] ** 2)
    >>> regressor.score(x, 100 * x[:, 0] ** 2) > 0.99
    True
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new network.

        Parameters
        ----------
        X : array_like or sparse matrix of shape (n_samples, n_features)
        y : array_like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array_like of shape (n_samples,), optional
            The loss is divided by their sum, so only their ratios matter.

        Returns
        -------
        self
        """
        x, y = self._examples(X, y)
        self._y_shape = y.shape[1:]
        targets = as_numbers(y, "y").reshape(len(y), -1)
        return self._train(x, targets, sample_weight, targets.shape[1:], "mse")

    def predict(self, X: Any) -> Array:
        """Return the predicted targets, in the shape of `y`."""
        x = self._inputs(X)
        outputs: Array = self.model_.predict(x)
        return outputs.reshape(len(outputs), *self._y_shape)
