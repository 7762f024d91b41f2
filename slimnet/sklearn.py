"""Estimators for scikit-learn, which the `sklearn` extra installs."""

from slimnet._model.estimators import SlimClassifier, SlimRegressor

__all__ = ["SlimClassifier", "SlimRegressor"]
