"""Regularizers of a whole network: each pairs a kind of source with a kind of cost."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from slimnet._graph.operation import Operation, Tensor
from slimnet._pruning.morph import resources
from slimnet._pruning.morph.calculator import CostCalculator
from slimnet._pruning.morph.handlers import (
    BatchNormSourceOpHandler,
    ConvSourceOpHandler,
    Decorated,
    MatMulSourceOpHandler,
    OpHandler,
    outside_branches,
)
from slimnet._pruning.morph.manager import OpRegularizerManager
from slimnet._pruning.morph.regularizers import OpRegularizer

Ops = Iterable[Operation]
Decorator = Callable[..., OpRegularizer]


class NetworkRegularizer:
    """The interface of a regularizer that lowers some cost of a network.

    Attributes
    ----------
    op_regularizer_manager : OpRegularizerManager or None
    name, cost_name : str
        Labels for summaries.

    Examples
    --------
    >>> issubclass(sn.morph.GammaFlopsRegularizer, sn.morph.NetworkRegularizer)
    True
    """

    op_regularizer_manager: OpRegularizerManager | None = None
    name: str = ""
    cost_name: str = ""

    def get_regularization_term(self, ops: Ops | None = None) -> Tensor:
        """Return the scalar to add to the loss, times a strength: for `ops`, or by default all."""
        raise NotImplementedError(f"{type(self).__name__} must define get_regularization_term")

    def get_cost(self, ops: Ops | None = None) -> Tensor:
        """Return the cost of the channels that are alive: in `ops`, or by default in all."""
        raise NotImplementedError(f"{type(self).__name__} must define get_cost")


class _Managed(NetworkRegularizer):
    _resource: Any
    _needs: ClassVar[str]

    def _analyse(
        self,
        sources: Mapping[str, OpHandler],
        output_boundary: Ops,
        decorator: Decorator | None,
        parameters: Mapping[str, Any] | None,
        input_boundary: Ops | None,
        force_group: list[str] | None,
        blacklist: list[str] | None,
    ) -> None:
        if decorator is not None:
            sources = {kind: Decorated(h, decorator, parameters) for kind, h in sources.items()}
        elif parameters:
            raise ValueError("decorator_parameters were given, but no regularizer_decorator")
        self.op_regularizer_manager = manager = OpRegularizerManager(
            output_boundary,
            sources,
            force_group=force_group,
            regularizer_blacklist=blacklist,
            input_boundary=input_boundary,
        )
        self._calculator = CostCalculator(manager, self._resource)
        learned = (op for op in manager.ops if op.type in sources and self._can_learn(op))
        self._lack = ""
        if not any(learned):
            self._lack = f"{type(self).__name__} has nothing to regularize: it needs {self._needs}"
            warnings.warn(self._lack, stacklevel=3)

    def _can_learn(self, source: Operation) -> bool:
        return True

    def get_regularization_term(self, ops: Ops | None = None) -> Tensor:
        if self._lack:
            raise ValueError(self._lack)
        return self._calculator.get_regularization_term(ops)

    def get_cost(self, ops: Ops | None = None) -> Tensor:
        return self._calculator.get_cost(ops)


class _Gamma(_Managed):
    _needs = "batch norms with scale=True"

    def __init__(
        self,
        output_boundary: Ops,
        gamma_threshold: float,
        regularizer_decorator: Decorator | None = None,
        decorator_parameters: Mapping[str, Any] | None = None,
        input_boundary: Ops | None = None,
        force_group: list[str] | None = None,
        regularizer_blacklist: list[str] | None = None,
    ) -> None:
        self._analyse(
            {"FusedBatchNormV3": BatchNormSourceOpHandler(gamma_threshold)}, output_boundary,
            regularizer_decorator, decorator_parameters, input_boundary, force_group,
            regularizer_blacklist,
        )  # fmt: skip

    def _can_learn(self, source: Operation) -> bool:
        return outside_branches(source.inputs[1]).op.type not in ("Const", "Fill")


class _GroupLasso(_Managed):
    _needs = "convolutions or dense layers"

    def __init__(
        self,
        output_boundary: Ops,
        threshold: float,
        l1_fraction: float = 0,
        regularizer_decorator: Decorator | None = None,
        decorator_parameters: Mapping[str, Any] | None = None,
        input_boundary: Ops | None = None,
        force_group: list[str] | None = None,
        regularizer_blacklist: list[str] | None = None,
    ) -> None:
        convolutions = ConvSourceOpHandler(threshold, l1_fraction)
        sources = {
            "Conv2D": convolutions,
            "Conv2DBackpropInput": convolutions,
            "MatMul": MatMulSourceOpHandler(threshold, l1_fraction),
        }
        self._analyse(
            sources, output_boundary, regularizer_decorator, decorator_parameters, input_boundary,
            force_group, regularizer_blacklist,
        )  # fmt: skip


class GammaFlopsRegularizer(_Gamma):
    """Lowers the FLOPs of one example, with an L1 penalty on the gammas of batch norms.

    Parameters
    ----------
    output_boundary : list of Operation
        These ops, and all that they depend on, are regularized.
    gamma_threshold : float
        A channel is alive while its gamma's magnitude is above this.
    regularizer_decorator : class, optional
        Called on the `OpRegularizer` of each source, to give the one that is used.
    decorator_parameters : dict, optional
        Keywords for that call.
    input_boundary, force_group, regularizer_blacklist : list, optional
        As for `OpRegularizerManager`.

    Examples
    --------
    >>> x = sn.placeholder(sn.float32, [None, 8, 8, 1])
    >>> y = sn.slim.batch_norm(sn.slim.conv2d(x, 4, 3), scale=True)
    >>> flops = sn.morph.GammaFlopsRegularizer([y.op], gamma_threshold=0.01)
    >>> session = sn.Session()
    >>> session.run(sn.global_variables_initializer())
    >>> print(session.run(flops.get_cost()))
    4608.0
    """

    name, cost_name = "GammaFlops", "FLOPs"
    _resource = staticmethod(resources.flop_function)


class GroupLassoFlopsRegularizer(_GroupLasso):
    """Lowers the FLOPs of one example, with a group lasso on the weights of each channel.

    Parameters
    ----------
    output_boundary : list of Operation
    threshold, l1_fraction : float
        As for `ConvSourceOpHandler`.
    regularizer_decorator, decorator_parameters, input_boundary, force_group, regularizer_blacklist
        As for `GammaFlopsRegularizer`.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 1]), [[0.5, 0.0, 2.0]])
    >>> flops = sn.morph.GroupLassoFlopsRegularizer([y.op], threshold=0.01)
    >>> print(*sn.Session().run([flops.get_cost(), flops.get_regularization_term()]))
    4.0 5.0
    """

    name, cost_name = "GroupLassoFlops", "FLOPs"
    _resource = staticmethod(resources.flop_function)


class GammaModelSizeRegularizer(_Gamma):
    """As `GammaFlopsRegularizer`, for the number of weights in convolutions and dense layers.

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([2, 3]), scale=True)
    >>> sn.morph.GammaModelSizeRegularizer([y.op], gamma_threshold=0.01).cost_name
    'ModelSize'
    """

    name, cost_name = "ModelSizeV2", "ModelSize"
    _resource = staticmethod(resources.model_size_function)


class GroupLassoModelSizeRegularizer(_GroupLasso):
    """As `GroupLassoFlopsRegularizer`, for the number of weights in convolutions and dense layers.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 2]), [[1.0, 0.0], [1.0, 0.0]])
    >>> print(sn.Session().run(sn.morph.GroupLassoModelSizeRegularizer([y.op], 0.01).get_cost()))
    2.0
    """

    name, cost_name = "GroupLassoModelSize", "ModelSize"
    _resource = staticmethod(resources.model_size_function)


class GammaActivationRegularizer(_Gamma):
    """As `GammaFlopsRegularizer`, for the number of output channels of all the layers.

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([2, 3]), scale=True)
    >>> sn.morph.GammaActivationRegularizer([y.op], gamma_threshold=0.01).cost_name
    'Activations'
    """

    name, cost_name = "GammaActivationCount", "Activations"
    _resource = staticmethod(resources.activation_count_function)


class GroupLassoActivationRegularizer(_GroupLasso):
    """As `GroupLassoFlopsRegularizer`, for the number of output channels of all the layers.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 2]), [[1.0, 0.0], [1.0, 0.0]])
    >>> print(sn.Session().run(sn.morph.GroupLassoActivationRegularizer([y.op], 0.01).get_cost()))
    1.0
    """

    name, cost_name = "GroupLassoActivationCount", "Activations"
    _resource = staticmethod(resources.activation_count_function)


class GammaLatencyRegularizer(_Gamma):
    """As `GammaFlopsRegularizer`, for an estimate of the nanoseconds on some hardware.

    Each op takes as long as its arithmetic or its memory traffic, whichever is slower.

    Parameters
    ----------
    hardware : str
        A key of `PEAK_COMPUTE` and `MEMORY_BANDWIDTH`. Add to both for a device of your own.
    batch_size : int

    Examples
    --------
    >>> y = sn.slim.batch_norm(sn.ones([2, 3]), scale=True)
    >>> sn.morph.GammaLatencyRegularizer([y.op], gamma_threshold=0.01, hardware="T4").cost_name
    'T4 Latency'
    """

    name = "Latency"

    def __init__(
        self,
        output_boundary: Ops,
        gamma_threshold: float,
        hardware: str,
        batch_size: int = 1,
        regularizer_decorator: Decorator | None = None,
        decorator_parameters: Mapping[str, Any] | None = None,
        input_boundary: Ops | None = None,
        force_group: list[str] | None = None,
        regularizer_blacklist: list[str] | None = None,
    ) -> None:
        self._resource = resources.latency_function_for(hardware, batch_size)
        self.cost_name = f"{hardware} Latency"
        super().__init__(
            output_boundary, gamma_threshold, regularizer_decorator, decorator_parameters,
            input_boundary, force_group, regularizer_blacklist,
        )  # fmt: skip


class GroupLassoLatencyRegularizer(_GroupLasso):
    """As `GroupLassoFlopsRegularizer`, with the cost of `GammaLatencyRegularizer`.

    Examples
    --------
    >>> y = sn.matmul(sn.ones([1, 2]), sn.ones([2, 3]))
    >>> latency = sn.morph.GroupLassoLatencyRegularizer([y.op], 0.01, "MEMORY_LATENCY")
    >>> print(sn.Session().run(latency.get_cost()))
    44.0
    """

    name = "Latency"

    def __init__(
        self,
        output_boundary: Ops,
        threshold: float,
        hardware: str,
        batch_size: int = 1,
        l1_fraction: float = 0,
        regularizer_decorator: Decorator | None = None,
        decorator_parameters: Mapping[str, Any] | None = None,
        input_boundary: Ops | None = None,
        force_group: list[str] | None = None,
        regularizer_blacklist: list[str] | None = None,
    ) -> None:
        self._resource = resources.latency_function_for(hardware, batch_size)
        self.cost_name = f"{hardware} Latency"
        super().__init__(
            output_boundary, threshold, l1_fraction, regularizer_decorator, decorator_parameters,
            input_boundary, force_group, regularizer_blacklist,
        )  # fmt: skip
