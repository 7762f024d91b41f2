"""A convolution or a matrix product together with the elementwise ops that follow it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from slimnet._base.dtypes import DType
from slimnet._base.epilogue import Epilogue
from slimnet._base.kernels import Kernels
from slimnet._graph.op_def import REGISTRY, REQUIRED, OpDef, Shapes, ranked
from slimnet._graph.operation import Operation, Tensor

STAGES = ("bias", "addend", "clip", "gate", "moments")
"""The parts of an epilogue, in the order in which a kernel applies them."""


def is_clipped(op: Operation) -> bool:
    """Tell whether an op's ``low`` and ``high`` attributes limit its output."""
    return bool(op.attrs["low"] > -math.inf or op.attrs["high"] < math.inf)


class Fused(OpDef, type_name="_Fused"):
    """The op `product` with an `Epilogue`.

    The inputs are the product's, then the epilogue's arrays that `extras` names. With `moments`,
    each channel's mean and variance are two more outputs.
    """

    inputs = "inputs:any*"
    attrs = {
        "product": REQUIRED, "extras": (), "low": -math.inf, "high": math.inf, "moments": False,
    }  # fmt: skip

    def output_dtypes(self, op: Operation) -> Sequence[DType]:
        return [op.attrs["product"].outputs[0].dtype] * (3 if op.attrs["moments"] else 1)

    def infer(self, op: Operation) -> Shapes:
        sizes = ranked(op.attrs["product"].outputs[0])
        return [sizes, sizes[-1:], sizes[-1:]] if op.attrs["moments"] else [sizes]

    def _apart(self, op: Operation, arrays: Sequence[Any]) -> tuple[list[Any], Epilogue]:
        n_own = len(arrays) - len(op.attrs["extras"])
        extras = dict(zip(op.attrs["extras"], arrays[n_own:], strict=True))
        return list(arrays[:n_own]), Epilogue(low=op.attrs["low"], high=op.attrs["high"], **extras)

    def compute(self, xp: ModuleType, op: Operation, *arrays: Any) -> Any:
        product, (operands, epilogue) = op.attrs["product"], self._apart(op, arrays)
        y = product.definition.compute(xp, product, *operands)
        y = sum((term for term in (epilogue.bias, epilogue.addend) if term is not None), y)
        y = xp.clip(y, epilogue.low, epilogue.high)
        if epilogue.gate is not None:
            y = xp.where(epilogue.gate > 0, y, 0)
        return [y, *REGISTRY["_Moments"].compute(xp, op, y)] if op.attrs["moments"] else y

    def reusable_inputs(self, op: Operation) -> Sequence[int]:
        extras = op.attrs["extras"]
        return [len(op.inputs) - len(extras) + extras.index("addend")] if "addend" in extras else []

    def fused_stages(self, op: Operation) -> list[str]:
        used = [*op.attrs["extras"], *["clip"] * is_clipped(op), *["moments"] * op.attrs["moments"]]
        return sorted(used, key=STAGES.index)

    def flops(self, op: Operation) -> int:
        product: Operation = op.attrs["product"]
        return product.definition.flops(product)

    def image_wise(self, op: Operation) -> list[Tensor]:
        images: list[Tensor] = op.attrs["product"].definition.image_wise(op)
        return images

    def bind(self, kernels: Kernels, op: Operation, inputs: list[Any], outputs: list[Any]) -> Any:
        product, (operands, epilogue) = op.attrs["product"], self._apart(op, inputs)
        epilogue = epilogue._replace(moments=outputs[1:] or None)
        return product.definition.bind_product(
            kernels, product, operands, outputs[0], epilogue, op.inputs[1].steady
        )
