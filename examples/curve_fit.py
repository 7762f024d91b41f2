"""Fit a damped oscillation with SciPy's optimizer, on a gradient that slimnet derives."""

import numpy as np
from scipy.optimize import minimize

import slimnet as sn

TRUTH = np.array([2.0, 0.3, 3.0, 0.5])


def oscillation(parameters, t):
    """Plain NumPy, which serves for arrays and for tensors."""
    amplitude, damping, frequency, phase = parameters
    return amplitude * np.exp(-damping * t) * np.sin(frequency * t + phase)


def misfit(parameters, t, y):
    """Squared error for small residuals and absolute error for outliers."""
    return np.mean(np.hypot(0.1, oscillation(parameters, t) - y))


def main():
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 400)
    y = oscillation(TRUTH, t) + 0.05 * rng.standard_t(2, t.shape)
    result = minimize(sn.value_and_grad(misfit), [1.0, 0.1, 2.8, 0.0], args=(t, y), jac=True)
    print(f"true {TRUTH}, found {result.x.round(2)} in {result.nfev} evaluations")
    return result.x


if __name__ == "__main__":
    main()
