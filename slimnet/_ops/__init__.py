"""Every type of op, a file for each family. Importing the package fills the registry."""

from slimnet._ops import (  # noqa: F401
    activations,
    arithmetic,
    checks,
    control,
    conv,
    fused,
    joining,
    logic,
    matmul,
    norm,
    pool,
    random,
    reductions,
    shaping,
    slicing,
    softmax,
    sources,
    state,
    unary,
    updates,
)
