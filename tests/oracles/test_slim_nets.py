"""TF-Slim's own definitions of networks, with only their imports changed, against TensorFlow."""

import importlib
import re
import types
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import slimnet as sn
from tests.oracles.twins import compare, tf_slim

IMPORTS = [
    (r"from tensorflow\.python\.\w+ import nn_ops", "from slimnet import nn as nn_ops"),
    (r"from tensorflow\.python\.\w+ import (\w+)", r"import slimnet as \1"),
    (r"from tf_slim\.layers import utils", "from slimnet.slim import utils"),
    (r"from tf_slim(?:\.layers)? import (?:\w+ as )?(\w+)", r"from slimnet import slim as \1"),
    (r"from tf_slim\.ops\.arg_scope import", "from slimnet.slim import"),
    (r"from tf_slim\.nets import (\w+)", r"\1 = ported('\1')"),
]


@cache
def ported(name):
    source = (Path(tf_slim.__file__).parent / "nets" / f"{name}.py").read_text()
    for old, new in IMPORTS:
        source = re.sub(f"(?m)^{old}", new, source)
    assert not re.search(r"(?m)^(from|import) (tensorflow|tf_slim)", source)
    module = types.ModuleType(name)
    module.ported = ported
    exec(source, vars(module))
    return module


def definition(library, name):
    return ported(name) if library is sn else importlib.import_module(f"tf_slim.nets.{name}")


def images(size, batch=1):
    return np.random.default_rng(1).standard_normal((batch, size, size, 3), np.float32)


NETWORKS = [
    ("alexnet", "alexnet_v2", "alexnet_v2_arg_scope", 195, {}),
    ("vgg", "vgg_a", "vgg_arg_scope", 224, {}),
    ("inception_v1", "inception_v1", "inception_v1_arg_scope", 224, {}),
    ("inception_v2", "inception_v2", "inception_v2_arg_scope", 64, {"depth_multiplier": 0.25}),
    ("inception_v3", "inception_v3", "inception_v3_arg_scope", 107, {"depth_multiplier": 0.25}),
    ("resnet_v1", "resnet_v1_50", "resnet_arg_scope", 33, {"output_stride": 16}),
    ("resnet_v2", "resnet_v2_50", "resnet_arg_scope", 32, {}),
]


@pytest.mark.parametrize(("name", "network", "scope", "size", "options"), NETWORKS)
def test_network_has_the_same_variables_and_end_points(name, network, scope, size, options):
    def build(library, slim, x):
        module = definition(library, name)
        with slim.arg_scope(getattr(module, scope)()):
            y, end_points = getattr(module, network)(x, 10, is_training=False, **options)
        return {"output": y, **end_points}

    compare(build, images(size), trains=False, tolerance=2e-4)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_small_resnet_trains_the_same(version):
    def build(library, slim, x):
        module = definition(library, f"resnet_{version}")
        block = getattr(module, f"resnet_{version}_block")
        blocks = [block("block1", 2, 2, 2), block("block2", 3, 1, 1)]
        with slim.arg_scope(module.resnet_arg_scope(batch_norm_decay=0.5)):
            return getattr(module, f"resnet_{version}")(x, blocks, 5)[0]

    compare(build, images(24, batch=4), tolerance=1e-3)
