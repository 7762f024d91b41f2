"""The converter's options for quantizing, and its examples."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from itertools import groupby, islice
from typing import Any

import numpy as np

from slimnet._base import shapes
from slimnet._base.dtypes import Array
from slimnet._deploy.frozen import Frozen
from slimnet._deploy.quantizing import calibrating
from slimnet._quantization.ranges import Batches


class Optimize(StrEnum):
    """For `TFLiteConverter.optimizations`. ``DEFAULT`` quantizes to int8."""

    DEFAULT = "DEFAULT"


class OpsSet(StrEnum):
    """For ``target_spec.supported_ops``. Only builtins are written, in int8 if it quantizes."""

    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"


@dataclass(slots=True)
class TargetSpec:
    """Holds `supported_ops`, some members of `OpsSet`. The converter refuses the other fields."""

    supported_ops: Iterable[str] | None = None
    supported_types: Any = None
    experimental_select_user_tf_ops: Any = None
    experimental_supported_backends: Any = None

    def __post_init__(self) -> None:
        self.supported_ops = self.supported_ops or {OpsSet.TFLITE_BUILTINS}

    def _checked_ops(self) -> set[str]:
        """Return `supported_ops`, or raise ValueError if another field is set."""
        for name, value in asdict(self).items():
            if value and name != "supported_ops":
                raise ValueError(f"target_spec.{name} is not supported: files are float32 or int8")
        return set(self.supported_ops or ())


@dataclass(slots=True)
class RepresentativeDataset:
    """Holds a function that yields samples. The converter also takes that function itself."""

    input_gen: Callable[[], Iterable[Any]]


def _checked(frozen: Frozen, sample: Any) -> list[Array]:
    if isinstance(sample, Mapping) and sample.keys() == set(frozen.input_names):
        sample = [sample[name] for name in frozen.input_names]
    if not isinstance(sample, list | tuple) or len(sample) != len(frozen.inputs):
        raise ValueError(
            "`representative_dataset` must yield lists or dicts with an array for each of "
            f"{list(frozen.input_names)}, not {sample!r:.80}"
        )
    arrays = [np.asarray(x, end.dtype.numpy) for x, end in zip(sample, frozen.inputs, strict=True)]
    for x, end, name in zip(arrays, frozen.inputs, frozen.input_names, strict=True):
        if not (x.size and shapes.compatible(x.shape, end.sizes)):
            raise ValueError(
                f"`representative_dataset` gives {name!r} the shape {x.shape}, but it takes "
                f"{end.shape}"
            )
    return arrays


def quantized(frozen: Frozen, dataset: Any, input_type: str, output_type: str) -> Frozen:
    """Return a graph that is calibrated on a `representative_dataset`, with ends of these types."""
    calibrating.check_quantizable(frozen)
    yielded = getattr(dataset, "input_gen", dataset)()
    samples = [_checked(frozen, x) for x in islice(yielded, calibrating.MOST_EXAMPLES)]
    if not samples:
        raise ValueError("`representative_dataset` yields nothing")
    is_open = len(frozen.batch_axes) == len(frozen.inputs)

    def sample(n_examples: int, batch_size: int) -> Batches:
        shuffled = [samples[k] for k in np.random.default_rng(0).permutation(len(samples))]
        if not is_open:
            return shuffled[:n_examples]
        examples = (row for arrays in shuffled for row in zip(*arrays, strict=True))
        groups = groupby(enumerate(islice(examples, n_examples)), lambda x: x[0] // batch_size)
        return [[*map(np.stack, zip(*(x for _, x in rows), strict=True))] for _, rows in groups]

    types = [input_type] * len(frozen.inputs) + [output_type] * len(frozen.outputs)
    ends = list(map(calibrating.FileEnd, types))
    return calibrating.quantized(frozen, sample, [None] * len(frozen.outputs), ends).frozen
