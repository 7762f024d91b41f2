"""Random tensors, under the names of ``tf.random``."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._ops.random import random_normal as normal
from slimnet._ops.random import random_uniform as uniform
from slimnet._ops.random import set_random_seed, truncated_normal
from slimnet._ops.sampling import categorical, multinomial
from slimnet._ops.sampling import random_shuffle as shuffle

__all__ = [
    "categorical",
    "multinomial",
    "normal",
    "set_random_seed",
    "shuffle",
    "truncated_normal",
    "uniform",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
