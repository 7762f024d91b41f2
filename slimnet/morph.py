"""MorphNet: regularizers that learn how wide each layer should be."""

from slimnet._model.shrinking.dead_channels import prune_dead_channels
from slimnet._pruning.morph.calculator import CostCalculator
from slimnet._pruning.morph.exporter import StructureExporter, get_remove_common_prefix_fn
from slimnet._pruning.morph.handlers import (
    BatchNormSourceOpHandler,
    ConcatOpHandler,
    ConvSourceOpHandler,
    DepthwiseConvolutionOpHandler,
    GroupingOpHandler,
    LeafOpHandler,
    MatMulSourceOpHandler,
    OpHandler,
    OutputNonPassthroughOpHandler,
)
from slimnet._pruning.morph.handlers import ConvSourceOpHandler as Conv2DSourceOpHandler
from slimnet._pruning.morph.manager import OpRegularizerManager
from slimnet._pruning.morph.network_regularizers import (
    GammaActivationRegularizer,
    GammaFlopsRegularizer,
    GammaLatencyRegularizer,
    GammaModelSizeRegularizer,
    GroupLassoActivationRegularizer,
    GroupLassoFlopsRegularizer,
    GroupLassoLatencyRegularizer,
    GroupLassoModelSizeRegularizer,
    NetworkRegularizer,
)
from slimnet._pruning.morph.regularizers import OpRegularizer, OpRegularizerDecorator
from slimnet._pruning.morph.resources import (
    MEMORY_BANDWIDTH,
    PEAK_COMPUTE,
    flop_coeff,
    flop_function,
    get_input_activation,
    num_weights_coeff,
)
from slimnet._pruning.morph.slices import OpGroup, OpSlice, Slice

__all__ = [
    "MEMORY_BANDWIDTH",
    "PEAK_COMPUTE",
    "BatchNormSourceOpHandler",
    "ConcatOpHandler",
    "Conv2DSourceOpHandler",
    "ConvSourceOpHandler",
    "CostCalculator",
    "DepthwiseConvolutionOpHandler",
    "GammaActivationRegularizer",
    "GammaFlopsRegularizer",
    "GammaLatencyRegularizer",
    "GammaModelSizeRegularizer",
    "GroupLassoActivationRegularizer",
    "GroupLassoFlopsRegularizer",
    "GroupLassoLatencyRegularizer",
    "GroupLassoModelSizeRegularizer",
    "GroupingOpHandler",
    "LeafOpHandler",
    "MatMulSourceOpHandler",
    "NetworkRegularizer",
    "OpGroup",
    "OpHandler",
    "OpRegularizer",
    "OpRegularizerDecorator",
    "OpRegularizerManager",
    "OpSlice",
    "OutputNonPassthroughOpHandler",
    "Slice",
    "StructureExporter",
    "flop_coeff",
    "flop_function",
    "get_input_activation",
    "get_remove_common_prefix_fn",
    "num_weights_coeff",
    "prune_dead_channels",
]
