"""The initializers, under the names of ``tf.initializers``."""

from slimnet._base.unsupported import no_attribute as _no_attribute
from slimnet._variables.initializers import Constant as constant
from slimnet._variables.initializers import GlorotNormal as glorot_normal
from slimnet._variables.initializers import GlorotUniform as glorot_uniform
from slimnet._variables.initializers import Ones as ones
from slimnet._variables.initializers import RandomNormal as random_normal
from slimnet._variables.initializers import RandomUniform as random_uniform
from slimnet._variables.initializers import TruncatedNormal as truncated_normal
from slimnet._variables.initializers import VarianceScaling as variance_scaling
from slimnet._variables.initializers import Zeros as zeros
from slimnet._variables.initializers import he_normal, he_uniform, lecun_normal, lecun_uniform
from slimnet._variables.variable import global_variables_initializer as global_variables
from slimnet._variables.variable import local_variables_initializer as local_variables
from slimnet._variables.variable import variables_initializer as variables

__all__ = [
    "constant",
    "global_variables",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "local_variables",
    "ones",
    "random_normal",
    "random_uniform",
    "truncated_normal",
    "variables",
    "variance_scaling",
    "zeros",
]


def __getattr__(name: str) -> object:
    raise _no_attribute(__name__, name)
