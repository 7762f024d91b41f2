"""What a device offers to the ops' binders."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from slimnet._base.dtypes import Array
from slimnet._base.epilogue import Epilogue
from slimnet._base.gru_arrays import GruCell, GruGradients, GruSteps
from slimnet._base.heads import Heads
from slimnet._base.recurrence import Backward, Cell, Forward
from slimnet._base.windows import Window

# One of the device's steps, a list of them, or None.
Steps: TypeAlias = Any


class Kernels(Protocol):
    """Makes steps that are bound to a device's arrays.

    The output comes first, and is contiguous unless a method says otherwise. A method returns None
    where there is no kernel for its arguments, as for most empty arrays.

    Attributes
    ----------
    xp : module
        NumPy, or what stands for it on the device.
    """

    xp: Any

    @abstractmethod
    def empty(self, sizes: tuple[int, ...], dtype: Any) -> Any:
        """Return an uninitialized array."""

    @abstractmethod
    def call(self, function: Callable[[], None]) -> Steps:
        """Call a Python function."""

    @abstractmethod
    def asarray(self, array: Any) -> Any:
        """Return a host array as a contiguous one on this device."""

    @abstractmethod
    def to_host(self, array: Any) -> Array:
        """Return a copy for the caller to keep."""

    @abstractmethod
    def copy(self, out: Any, source: Any) -> Steps:
        """Copy, with broadcasting. Both arrays may have any strides."""

    @abstractmethod
    def select(self, out: Any, condition: Any, chosen: Any, other: Any) -> Steps:
        """``np.where``."""

    @abstractmethod
    def cast(self, out: Any, source: Any) -> Steps:
        """Convert to the output's type."""

    @abstractmethod
    def elementwise(self, name: str, out: Any, inputs: Sequence[Any], alpha: float = 0.0) -> Steps:
        """Apply the function of the op type `name`, with broadcasting."""

    @abstractmethod
    def gather(self, out: Any, source: Any, indices: Any, axis: int) -> Steps:
        """``source.take(indices, axis)``. It fails on an index out of range."""

    @abstractmethod
    def gather_from_parts(self, out: Any, parts: Sequence[Any], indices: Any) -> Steps:
        """``np.concatenate(parts)[indices]``. It fails on an index out of range."""

    @abstractmethod
    def gather_gradient(self, out: Any, grad: Any, indices: Any, axis: int) -> Steps:
        """Sum each slice of `grad` into that of its index. It fails on an index out of range."""

    @abstractmethod
    def sum_rows(
        self, out: Any, distinct: Any, values: Any, indices: Any, n_rows: int, limit: int
    ) -> Steps:
        """Sum the rows of each index, passing over those from `n_rows` to `limit`."""

    @abstractmethod
    def scatter_rows(self, table: Any, rows: Any, indices: Any) -> Steps:
        """``table[indices] = rows``, passing over an index out of range."""

    @abstractmethod
    def reduce(self, name: str, out: Any, x: Any, axes: Sequence[int]) -> Steps:
        """Reduce over axes as the op type `name` does, one run of neighbouring axes at a time."""

    @abstractmethod
    def weighted_sum(self, out: Any, x: Any, weights: Any) -> Steps:
        """The sum of all of ``x * weights``."""

    @abstractmethod
    def cumsum(self, out: Any, x: Any, exclusive: bool) -> Steps:
        """Running sums along the middle of three axes. Both arrays may have any strides."""

    @abstractmethod
    def global_norm(self, out: Any, arrays: Sequence[Any]) -> Steps:
        """The Euclidean norm of all the arrays together."""

    @abstractmethod
    def check_finite(self, x: Any) -> Steps:
        """Fail on a NaN or an infinity."""

    @abstractmethod
    def check_true(self, condition: Any) -> Steps:
        """Fail on False."""

    @abstractmethod
    def matmul(self, out: Any, a: Any, b: Any, epilogue: Epilogue, steady: bool) -> Steps:
        """``a @ b``, each of any strides. A `steady` `b` may be packed once, after the prologue."""

    @abstractmethod
    def batch_matmul(self, out: Any, a: Any, b: Any) -> Steps:
        """``a @ b`` for stacks of matrices that are as many as the output's, of any strides."""

    @abstractmethod
    def convolve(
        self, out: Any, x: Any, filters: Any, window: Window, epilogue: Epilogue, *,
        depthwise: bool, transposed: bool, steady: bool,
    ) -> Steps:  # fmt: skip
        """A `depthwise` filter has the multiplier 1, and a `steady` one may be packed once."""

    @abstractmethod
    def filter_gradient(
        self, out: Any, x: Any, grad: Any, window: Window, *, depthwise: bool
    ) -> Steps:
        """The gradient of a convolution of `x` by its filter."""

    @abstractmethod
    def pool(self, name: str, out: Any, x: Any, window: Window) -> Steps:
        """``"MaxPool"`` or ``"AvgPool"``."""

    @abstractmethod
    def pool_gradient(
        self,
        out: Any,
        grad: Any,
        window: Window,
        x: Any | None = None,
        pooled: Any | None = None,
    ) -> Steps:
        """The gradient of an average pool or, given its input and its output, of a max pool."""

    @abstractmethod
    def moments(self, mean: Any, variance: Any, x: Any) -> Steps:
        """The mean and the biased variance of each channel."""

    @abstractmethod
    def normalize(
        self, out: Any, x: Any, mean: Any, variance: Any, scale: Any, epsilon: float,
        epilogue: Epilogue,
    ) -> Steps:  # fmt: skip
        """Batch norm with given statistics. The offset is the epilogue's bias."""

    @abstractmethod
    def normalize_sums(
        self, by_scale: Any, by_offset: Any, grad: Any, x: Any, mean: Any,
        variance: Any, epsilon: float,
    ) -> Steps:  # fmt: skip
        """The gradients of batch norm in training, by its scale and its offset."""

    @abstractmethod
    def normalize_gradient(
        self, by_x: Any, grad: Any, x: Any, mean: Any, variance: Any, scale: Any,
        by_scale: Any, by_offset: Any, epsilon: float,
    ) -> Steps:  # fmt: skip
        """The gradient by its input, given those two."""

    @abstractmethod
    def layer_norm(self, out: Any, x: Any, scale: Any, offset: Any | None, epsilon: float) -> Steps:
        """Normalize each row of a matrix. Without an `offset` it is RMS norm."""

    @abstractmethod
    def layer_norm_gradient(
        self, by_x: Any, by_scale: Any, by_offset: Any | None, grad: Any, x: Any,
        scale: Any, epsilon: float,
    ) -> Steps:  # fmt: skip
        """The gradients of that."""

    @abstractmethod
    def attention(self, out: Any, heads: Heads) -> Steps:
        """Each query's weighted mean of the values."""

    @abstractmethod
    def attention_gradient(
        self, by_queries: Any, by_keys: Any, by_values: Any, grad: Any, heads: Heads
    ) -> Steps:
        """The gradients of that."""

    @abstractmethod
    def softmax(self, out: Any, logits: Any, log: bool) -> Steps:
        """Softmax over the last axis, or its logarithm."""

    @abstractmethod
    def cross_entropy(self, loss: Any, by_logits: Any, logits: Any, labels: Any) -> Steps:
        """Each row's loss against a distribution or an index. It fails on an index out of range."""

    @abstractmethod
    def random(self, name: str, out: Any, state: Any) -> Steps:
        """Draw as the op type `name` does."""

    @abstractmethod
    def dropout_mask(self, out: Any, keep: Any, state: Any) -> Steps:
        """``1 / keep`` with the chance `keep`, else 0. It fails on a chance that is none."""

    @abstractmethod
    def update(
        self, rule: str, values: Sequence[Any], grad: Any, scale: Any | None,
        scalars: Sequence[Any], skips_zero: bool,
    ) -> Steps:  # fmt: skip
        """Update a variable and its slots in place, unless `skips_zero` and the gradient is."""

    @abstractmethod
    def update_rows(
        self, rule: str, values: Sequence[Any], grad: Any, rows: Any,
        scalars: Sequence[Any], skips_zero: bool,
    ) -> Steps:  # fmt: skip
        """As `update`, by a gradient for some ascending `rows`. Only Adam moves the others."""

    @abstractmethod
    def lstm_forward(
        self, out: Forward, driven: Any, h: Any, c: Any, cell: Cell, steady: bool
    ) -> Steps:
        """Run an LSTM from the state `h`, `c`. A `steady` cell's weights are packed once."""

    @abstractmethod
    def lstm_backward(
        self, out: Backward, gates: Any, y: Any, earlier_c: Any, by_y: Any, by_h: Any,
        by_c: Any, cell: Cell,
    ) -> Steps:  # fmt: skip
        """Take the gradients of an LSTM's outputs and last state back through its steps."""

    @abstractmethod
    def gru_forward(
        self, out: GruSteps, driven_gates: Any, driven_candidate: Any, h: Any, cell: GruCell,
        steady: bool,
    ) -> Steps:  # fmt: skip
        """Run a GRU from the state `h`. A `steady` cell's weights are packed once."""

    @abstractmethod
    def gru_backward(
        self, out: GruGradients, forward: GruSteps, by_y: Any, by_h: Any, cell: GruCell
    ) -> Steps:
        """Take the gradients of a GRU's outputs and last state back through its steps."""
