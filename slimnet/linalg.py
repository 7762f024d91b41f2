"""Products, norms and diagonals, under the names of ``tf.linalg``. Nothing is factorized."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._ops.einsum import einsum
from slimnet._ops.matmul import matmul
from slimnet._ops.matrices import diag as tensor_diag
from slimnet._ops.matrices import diag_part as tensor_diag_part
from slimnet._ops.matrices import matrix_band_part as band_part
from slimnet._ops.matrices import matrix_diag as diag
from slimnet._ops.matrices import matrix_diag_part as diag_part
from slimnet._ops.matrices import matrix_transpose, tensordot, trace
from slimnet._ops.matrices import matrix_transpose as transpose
from slimnet._ops.norm import l2_normalize
from slimnet._ops.sources import eye
from slimnet._ops.statistics import norm
from slimnet._training.clipping import global_norm

__all__ = [
    "band_part",
    "diag",
    "diag_part",
    "einsum",
    "eye",
    "global_norm",
    "l2_normalize",
    "matmul",
    "matrix_transpose",
    "norm",
    "tensor_diag",
    "tensor_diag_part",
    "tensordot",
    "trace",
    "transpose",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
