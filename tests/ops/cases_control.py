import numpy as np

import slimnet as sn
from tests.ops.table import Case


def branches(taken):
    return Case(
        f"Switch Merge/{taken}",
        lambda x, y, flag: sn.cond(flag, lambda: sn.tanh(x) * y, lambda: sn.exp(x)),
        lambda x, y, flag: np.tanh(x) * y if flag else np.exp(x),
        lambda d, n, c: [d.normal(n, c), d.normal(n, c), np.array(taken)],
    )


CASES = [branches(True), branches(False)]
