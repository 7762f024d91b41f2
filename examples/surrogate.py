"""Tune a vibration absorber: learn a simulation, then let SciPy optimize the network in its place.

Everything stays in SI units, from newtons per metre near 1e5 to metres near 1e-4.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

import slimnet as sn
from slimnet import slim

MASS, STIFFNESS, ABSORBER = 1000.0, 1e6, 100.0
# The absorber's stiffness and damping.
LOW, HIGH = np.array([5e4, 300.0]), np.array([1.4e5, 2000.0])


def simulate(designs):
    """Return the RMS motion of a machine under a broadband force of 100 N, for each design."""
    omega = np.linspace(0, 100, 2000)
    link = designs[:, :1] + 1j * omega * designs[:, 1:]
    pull = link * ABSORBER * omega**2 / (link - ABSORBER * omega**2)
    return 100 * np.sqrt(np.mean(np.abs(STIFFNESS - MASS * omega**2 - pull) ** -2.0, 1))


def network(designs):
    x = slim.stack(designs, slim.fully_connected, [16, 16], activation_fn=sn.tanh, scope="hidden")
    return slim.fully_connected(x, 1, activation_fn=None, scope="motion")


def main(n_runs=300, epochs=1000):
    designs = np.random.default_rng(0).uniform(LOW, HIGH, (n_runs, 2))
    model = sn.Model(network, (2,), loss="mse", dtype="float64", standardize=True, seed=0)
    model.fit(designs, simulate(designs), epochs=epochs, optimizer="lbfgs")

    def micrometres(shares):
        # SciPy's tolerances expect numbers near 1.
        return 1e6 * model((LOW + shares * (HIGH - LOW))[None])[0, 0]

    result = minimize(
        sn.value_and_grad(micrometres), [0.9, 0.9], method="trust-constr", jac=True,
        hess=sn.hessian(micrometres), bounds=Bounds(0, 1, keep_feasible=True),
    )  # fmt: skip
    best = LOW + result.x * (HIGH - LOW)
    print(f"stiffness {best[0]:,.0f} N/m and damping {best[1]:,.0f} N s/m")
    print(
        f"motion {result.fun:.2f} um by the network, {1e6 * simulate(best[None])[0]:.2f} simulated"
    )
    return best


if __name__ == "__main__":
    main()
