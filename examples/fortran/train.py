"""Learn a pipe's friction factor, and call the network from a solver in Fortran.

    python examples/fortran/train.py build/fortran

Colebrook's equation gives that factor only by iteration. It needs a C compiler and gfortran.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import slimnet as sn
from slimnet import slim


def colebrook(reynolds, roughness):
    root = 8.0
    for _ in range(50):
        root = -2 * np.log10(roughness / 3.7 + 2.51 * root / reynolds)
    return root**-2


def network(logs):
    x = slim.stack(logs, slim.fully_connected, [12, 12], activation_fn=sn.tanh, scope="hidden")
    return slim.fully_connected(x, 1, activation_fn=None, scope="factor")


def main(folder, epochs=1000):
    # The logarithms of the Reynolds number and of the relative roughness.
    logs = np.random.default_rng(0).uniform([3.6, -6], [7, -2], (500, 2))
    model = sn.Model(network, (2,), loss="mse", dtype="float64", standardize=True, seed=0)
    model.fit(logs, colebrook(*10**logs.T), epochs=epochs, optimizer="lbfgs")

    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    model.export(folder / "friction.c")
    # Fortran cannot read a C header, so the arena's size goes on the command line.
    size = f"-DARENA_BYTES={model.memory.ram}"
    solver = Path(__file__).resolve().with_name("tank.F90")
    subprocess.run(["cc", "-O2", "-c", "friction.c"], cwd=folder, check=True)
    subprocess.run(
        ["gfortran", "-O2", size, solver, "friction.o", "-o", "tank"], cwd=folder, check=True
    )
    said = subprocess.check_output([folder.resolve() / "tank"], text=True)
    print(said, end="")
    return [float(number) for number in re.findall(r"\d+\.\d+", said)]


if __name__ == "__main__":
    main(sys.argv[1])
