"""Networks and handlers that the tests of `slimnet.morph` share."""

from collections import defaultdict

import numpy as np

import slimnet as sn
from slimnet import morph, slim


def op(name):
    return sn.get_default_graph().get_operation_by_name(name)


def image(channels=3):
    return sn.zeros([2, 4, 4, channels])


def normalized(x, width, scope, kernel=3, **more):
    """A convolution with a batch norm that has gammas."""
    more = {"normalizer_params": {"scale": True}} | more
    return slim.conv2d(x, width, kernel, normalizer_fn=slim.batch_norm, scope=scope, **more)


def loose_handlers(**more):
    """What a MorphNet program passes: every type that is not named is grouped by its size."""
    given = {
        "FusedBatchNormV3": morph.BatchNormSourceOpHandler(0.5),
        "Conv2D": morph.OutputNonPassthroughOpHandler(),
        "ConcatV2": morph.ConcatOpHandler(),
        "DepthwiseConv2dNative": morph.DepthwiseConvolutionOpHandler(),
    }
    return defaultdict(morph.GroupingOpHandler, given | more)


def analysed(*outputs, **options):
    return morph.OpRegularizerManager([y.op for y in outputs], loose_handlers(), **options)


def groups(manager, tensor):
    return [manager.get_op_group(op_slice) for op_slice in manager.get_op_slices(tensor.op)]


def sizes(manager, tensor):
    return [op_slice.slice.size for op_slice in manager.get_op_slices(tensor.op)]


def session_with(values=None, **gammas):
    """Start a session, and set variables by name and gammas by the scope of their layer."""
    values = (values or {}) | {f"{scope}/BatchNorm/gamma": v for scope, v in gammas.items()}
    session = sn.Session()
    session.run(sn.global_variables_initializer())
    variables = {variable.op.name: variable for variable in sn.global_variables()}
    for name, value in values.items():
        variable = variables[name]
        session.run(variable.assign(np.asarray(value, variable.dtype.as_numpy_dtype)))
    return session


def penalties(session, manager, tensor):
    return session.run(manager.get_regularizer(tensor.op).regularization_vector).tolist()


def alive(session, manager, tensor):
    return session.run(manager.get_regularizer(tensor.op).alive_vector).tolist()
