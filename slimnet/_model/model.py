"""`Model`: the methods that users call, each a thin front for a job of another module."""

from __future__ import annotations

import copy
import io
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from slimnet._base.dtypes import Array
from slimnet._formats.atomic import PathLike, atomic_write
from slimnet._graph.operation import Tensor
from slimnet._model import applying
from slimnet._model.budget import Budget
from slimnet._model.building import as_seed, check_device, initial_state, warn_of_final_relu
from slimnet._model.checking import Checker, read_examples
from slimnet._model.details import evaluate_in_detail
from slimnet._model.evaluation import evaluate
from slimnet._model.files import exchange, storage
from slimnet._model.fitting.options import Augment, LearningRate, Options
from slimnet._model.fitting.training import fitted
from slimnet._model.history import History
from slimnet._model.losses.custom import Losses
from slimnet._model.memory import Memory, memory_if_any, memory_of
from slimnet._model.predicting import predicted
from slimnet._model.predictor import Predictor
from slimnet._model.quantizing.calibration import in_floats
from slimnet._model.quantizing.hook import Quantizing
from slimnet._model.quantizing.quantize import quantized
from slimnet._model.report import Report, Row, report_of, rows_of, summary_of, with_memory
from slimnet._model.shrinking.shrink import shrunk
from slimnet._model.shrinking.widening import widened
from slimnet._model.signature import Input, Output
from slimnet._model.state import State
from slimnet._model.tables import Table
from slimnet._pruning.channels import Channels
from slimnet._pruning.costs import Cost, cost_of
from slimnet._pruning.surgery import Surgery
from slimnet._runtime.function import retrace_unless
from slimnet._training.optimizer import Optimizer
from slimnet._training.strategies import Strategy

Callback = Callable[[int, dict[str, float], "Model"], Any]


def _on_states(callback: Callback | None, model_of: Callable[[State], Model]) -> Any:
    """Return a user's callback as a run calls it, which is with a state."""
    if callback is None:
        return None
    if not callable(callback):
        raise TypeError(f"`callback` is a function (epoch, figures, model), not {callback!r:.80}")
    return lambda epoch, figures, state: callback(epoch, figures, model_of(state))


class Model:
    """A network and its weights: train it on arrays, shrink it to a budget, predict with it.

    Parameters
    ----------
    network : function
        Takes a tensor of examples and returns a tensor of outputs, or a dict of them by name. A
        classifier's are logits, or come from a softmax or a sigmoid. It is called once. Write it as
        for training: the model switches batch norm and dropout.
    input_shape : tuple, Input or dict
        The shape of one example. Images have their channels last, and None is a size that stays
        open. A dict has one for each of several inputs, which `network` then gets by name.
    loss : str, function or dict, optional
        ``"cross_entropy"``, ``"binary_cross_entropy"``, ``"mse"``, ``"mae"`` or ``"huber"``; a
        function of the tensors ``(labels, outputs)`` that gives one loss for each example; or a
        dict of those by output. One output has ``"cross_entropy"`` by default, and of several, each
        has what its first targets call for. Class labels are integers or one-hot, for each example
        or for each pixel.
    loss_weights : dict, optional
        A factor for the loss of some outputs.
    seed : int or numpy.random.Generator, optional
        Decides the initial weights, the order of examples, and dropout.
    dtype : {"float32", "float64"}
        Data is cast to it.
    device : {"cpu", "cuda"}
        Where it trains and predicts. ``"cuda"`` raises RuntimeError if there is no GPU to use.
    standardize : bool
        Learn the mean and the spread of each input feature or channel, and of a regression's
        targets, at the first `fit`. They are part of the graph, so callers keep their own units.
        Data in any units trains without this too, but penalties then depend on the units.

    Attributes
    ----------
    report : Report or None
        For a model from `shrink`, `quantize` or `prune`: widths and costs before and after, the
        channels that were kept, and what could not be cut and why. It prints as a table.

    Examples
    --------
    >>> def network(x):
    ...     x = sn.slim.fully_connected(sn.slim.flatten(x), 64, scope="hidden")
    ...     return sn.slim.fully_connected(x, 10, activation_fn=None, scope="logits")
    >>> (x, y), (x_test, y_test) = sn.datasets.digits()
    >>> model = sn.Model(network, input_shape=(8, 8, 1), seed=0)
    >>> history = model.fit(x, y, epochs=10)
    >>> small = model.shrink(x, y, sn.Budget(flops=0.5), epochs=10)
    >>> small.widths
    {'hidden': 32, 'logits': 10}
    >>> small.evaluate(x_test, y_test)["accuracy"] > 0.9
    True
    """

    def __init__(
        self,
        network: Callable[..., Tensor | Mapping[str, Tensor]],
        input_shape: Any,
        *,
        loss: Losses | None = None,
        loss_weights: Mapping[str, float] | None = None,
        seed: int | np.random.Generator | None = None,
        dtype: Any = "float32",
        device: str = "cpu",
        standardize: bool = False,
    ) -> None:
        check_device(device)
        state = initial_state(
            network, input_shape, dtype, loss, loss_weights, as_seed(seed), standardize
        )
        self._adopt(replace(state, device=device))
        self.report: Report | None = None

    @classmethod
    def _of(cls, state: State, report: Report | None = None) -> Model:
        model = cls.__new__(cls)
        model._adopt(state)
        model.report = report
        return model

    def _derived(self, state: State, report: Report) -> Model:
        return self._of(state, with_memory(report, self._state, state))

    def _adopt(self, state: State) -> None:
        if vars(self).get("_state", state).network is not state.network:
            for name in ("_channels", "cost"):
                vars(self).pop(name, None)
        self._state = state
        self._last_predictor: Predictor | None = None

    def _with(self, state: State) -> Model:
        self._adopt(state)
        return self

    @property
    def _predictor(self) -> Predictor:
        predictor = self._last_predictor
        if predictor is None or predictor.state is not self._state:
            predictor = self._last_predictor = Predictor(self._state)
        return predictor

    @cached_property
    def _channels(self) -> Channels:
        return Channels(self._state.network)

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int,
        batch_size: int | None = None,
        optimizer: Optimizer | Literal["lbfgs"] | None = None,
        learning_rate: LearningRate | None = None,
        clip_norm: float | None = None,
        weight_decay: float = 0.0,
        sample_weight: Any = None,
        class_weight: Any = None,
        validation_data: Any = None,
        validation_split: float | None = None,
        augment: Augment | None = None,
        freeze: Iterable[str] = (),
        logdir: PathLike | None = None,
        resume: bool = False,
        strategy: Strategy | None = None,
        verbose: int | None = None,
        patience: int | None = None,
        callback: Callback | None = None,
    ) -> History:
        """Train in place, then measure the statistics of batch norm afresh.

        An error leaves the model as it was. Ctrl-C keeps what has been learned so far. A
        quantized model trains with the rounding in place; for a new task, first in floats.

        Parameters
        ----------
        x, y : array_like or dict
            Examples and their targets: arrays of any type or layout, lists, data frames, sparse
            matrices or lazy arrays; or dicts of them by input and by output. An output with no
            target has no loss. Without `y`, `x` yields pairs ``(x, y)``: it is a data set with
            ``__len__`` and ``__getitem__``, or batches that can be iterated again and have a `len`.
        epochs : int
            How often each example is used.
        batch_size : int, optional
            64, unless the data comes in batches of its own.
        optimizer : slimnet.train.Optimizer or "lbfgs", optional
            It brings its own rate. The default is Adam, slowed in proportion for units with more
            than 64 inputs. Its rate rises early in the run, then falls in a line to 0. With
            ``"lbfgs"``, for small tables and physics losses, an epoch is one iteration on all the
            examples, and the run ends early once the loss can fall no further.
        learning_rate : float or function, optional
            The peak of that schedule, or the rate as a function of the run's progress from 0 to
            1. The default peak is 0.025, or less in a deep network. For a trained model, short
            trials choose it, and each weight's step is in proportion to the scale of its layer.
        clip_norm : float, optional
            The most that the global norm of the gradients may be. Without it, the default
            optimizer scales a recurrent network's to a norm of 1.
        weight_decay : float
            Each step takes this times the rate off the layers' weights, as in AdamW. An
            `optimizer` that you give gets it times the weights added to their gradients.
        sample_weight : array_like or dict, optional
            A factor for the loss of each example, or of each pixel or target. Where it is 0, the
            target may be anything, NaN included.
        class_weight : "balanced" or dict, optional
            A factor for each class, by its number. ``"balanced"`` makes all classes count alike.
        validation_data : (x, y), (x, y, sample_weight) or data set, optional
            Evaluated after each epoch.
        validation_split : float, optional
            Holds out this share of the examples for that, the same ones in every call.
        augment : function, optional
            Takes ``(x, y, rng)``, a copy of a batch and a NumPy Generator, and returns the
            ``(x, y)`` to train on.
        freeze : list of str
            Scopes to leave as they are. Their batch norms use the statistics that they have.
        logdir : str or Path, optional
            Gets a checkpoint and TensorBoard events after each epoch.
        resume : bool
            Go on from `logdir`, or start if it is empty; `epochs` is then the total. Without
            this, a used `logdir` is an error.
        strategy : Strategy, optional
            Divides each batch among replicas, so `batch_size` counts the examples of them all.
            The default is the strategy whose `scope` is open, if any.
        verbose : int, optional
            1 draws a progress bar and 0 does not. By default there is one on a terminal.
        patience : int, optional
            Stop once the loss on `validation_data` has not fallen for so many epochs. The model
            gets the weights of the best epoch, also if the run ends in another way.
        callback : function, optional
            Takes ``(epoch, figures, model)`` after each epoch: its index from 0, a dict of what
            it adds to the history, and this model with the weights so far, which the run does not
            read back. Returning True stops the run.

        Returns
        -------
        History
            A dict of lists. For each epoch ``"loss"``, which includes the regularization losses,
            and given `validation_data`, ``"val_loss"`` and a classifier's ``"val_accuracy"``.
            Several outputs add keys such as ``"kind/loss"`` and ``"val_kind/accuracy"``.
            Its ``plot()`` returns a matplotlib figure.

        Raises
        ------
        ValueError
            If the data is not finite or does not fit the network, before any weight moves.
        FloatingPointError
            If the loss or a weight stops being finite, or the default rate ruins a trained model.

        Examples
        --------
        >>> line = sn.Model(lambda x: sn.slim.fully_connected(x, 1, None), (1,), loss="mse", seed=0)
        >>> history = line.fit([0, 1, 2], [1, 3, 5], epochs=300, learning_rate=0.2)
        >>> line.predict([10]).round(1)
        array([[21.]], dtype=float32)
        """
        options = Options(
            epochs=epochs, batch_size=batch_size, optimizer=optimizer, learning_rate=learning_rate,
            clip_norm=clip_norm, sample_weight=sample_weight, validation_data=validation_data,
            weight_decay=weight_decay, class_weight=class_weight, validation_split=validation_split,
            augment=augment, freeze=freeze, logdir=logdir, resume=resume, strategy=strategy,
            verbose=verbose, patience=patience, callback=_on_states(callback, self._with),
        )  # fmt: skip
        warn_of_final_relu(self._state)
        before = self._state
        try:
            hooks = [Quantizing(before)] if before.is_quantized else []
            state, history = fitted(in_floats(before), x, y, options, self._adopt, hooks)
        except Exception:
            # For the callback, the model has taken on the weights of each epoch.
            self._adopt(before)
            raise
        self._adopt(state)
        return history

    def shrink(
        self,
        x: Any,
        y: Any,
        budget: Budget,
        *,
        epochs: int,
        keep: Iterable[str] = (),
        round_to: int | None = None,
        method: str = "taylor",
        quantize: bool | None = None,
        batch_size: int | None = None,
        optimizer: Optimizer | Literal["lbfgs"] | None = None,
        learning_rate: LearningRate | None = None,
        clip_norm: float | None = None,
        weight_decay: float = 0.0,
        sample_weight: Any = None,
        class_weight: Any = None,
        validation_data: Any = None,
        validation_split: float | None = None,
        augment: Augment | None = None,
        freeze: Iterable[str] = (),
        logdir: PathLike | None = None,
        resume: bool = False,
        strategy: Strategy | None = None,
        verbose: int | None = None,
        patience: int | None = None,
        callback: Callback | None = None,
    ) -> Model:
        """Return a physically smaller, trained model that costs no more than a budget.

        This model is untouched, and need not be trained. The channels, heads and residual
        blocks go that matter least for what they cost. If it is trained, it teaches the smaller
        one, and without `validation_data` up to 512 examples are held out to measure
        ``report.agreement``.

        Parameters
        ----------
        x, y : array_like
            As for `fit`. If `y` is None, this model is the only teacher.
        budget : Budget
        epochs : int
        keep : list of str
            Scopes whose layers keep all their output channels, and their residual blocks.
        round_to : int, optional
            Makes a multiple of this the width of each layer that can be cut and is that wide.
            By default, convolutions end on widths that are quick in every runtime.
        method : {"taylor", "morphnet"}
            The default cuts by each channel's estimated effect on the loss.
            MorphNet's regularizer drives gammas or filters to zero, with a strength that is
            steered towards the budget, and one cut follows a third of the way through.
        quantize : bool, optional
            Whether the result is in int8; by default, if this model is. The last seventh of the
            run then trains with the rounding in place.
        learning_rate : float or function, optional
            As for `fit`, but the default peak rises with what the cuts take.
        batch_size, optimizer, clip_norm, weight_decay, sample_weight, class_weight
            As for `fit`.
        validation_data, validation_split
            As for `fit`.
        augment, freeze, logdir, resume, strategy, verbose
            As for `fit`. A frozen layer is not trained, but may be cut.
        patience, callback
            As for `fit`, but neither stops the run before the budget is met. The callback gets
            the smaller model as it stands.

        Returns
        -------
        Model
            Its `report` says what changed.

        Raises
        ------
        ValueError
            If the budget is below the cost at the smallest widths, which the message gives; or if
            this model knows its task and the result is no better than a constant guess.

        Examples
        --------
        >>> def network(x):
        ...     x = sn.slim.fully_connected(x, 32, scope="hidden")
        ...     return sn.slim.fully_connected(x, 1, activation_fn=None, scope="out")
        >>> x = np.linspace(-1, 1, 200)
        >>> model = sn.Model(network, (1,), loss="mse", seed=0)
        >>> model.shrink(x, abs(x), sn.Budget(params=40), epochs=5, round_to=4).widths
        {'hidden': 12, 'out': 1}
        """
        options = Options(
            epochs=epochs, batch_size=batch_size, optimizer=optimizer, learning_rate=learning_rate,
            clip_norm=clip_norm, sample_weight=sample_weight, validation_data=validation_data,
            weight_decay=weight_decay, class_weight=class_weight, validation_split=validation_split,
            augment=augment, freeze=freeze, logdir=logdir, resume=resume, strategy=strategy,
            verbose=verbose, patience=patience, callback=_on_states(callback, self._of),
        )  # fmt: skip
        warn_of_final_relu(self._state)
        in_int8 = self.is_quantized if quantize is None else bool(quantize)
        return self._derived(
            *shrunk(self._state, x, y, options, budget, keep, round_to, method, in_int8)
        )

    def quantize(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 0,
        batch_size: int | None = None,
        optimizer: Optimizer | None = None,
        learning_rate: LearningRate | None = None,
        clip_norm: float | None = None,
        weight_decay: float = 0.0,
        sample_weight: Any = None,
        class_weight: Any = None,
        validation_data: Any = None,
        validation_split: float | None = None,
        augment: Augment | None = None,
        freeze: Iterable[str] = (),
        logdir: PathLike | None = None,
        resume: bool = False,
        strategy: Strategy | None = None,
        verbose: int | None = None,
        patience: int | None = None,
        callback: Callback | None = None,
    ) -> Model:
        """Return a model that computes in int8, and whose `predict` takes and gives floats.

        It gives the bits that TensorFlow Lite Micro gives for its export. This model is untouched.

        Parameters
        ----------
        x, y : array_like
            A few hundred typical examples set the ranges and the rounding. With `y`, the report has
            the accuracy.
        epochs : int
            Then trains for so long with the rounding in place, taught by this model and by any `y`.
        validation_data, validation_split
            As for `fit`. The report's figures are measured on them.
        batch_size, optimizer, learning_rate, clip_norm, weight_decay, sample_weight, class_weight
            As for `fit`. They need `epochs`.
        augment, freeze, logdir, resume, strategy, verbose, patience, callback
            The same.

        Returns
        -------
        Model
            Its `report` has the agreement, the bytes, and each layer's signal-to-noise ratio.

        Raises
        ------
        ValueError
            Before any work, if some ops have no integer form. The message names them.

        Examples
        --------
        >>> x = np.linspace(-1, 1, 200)
        >>> model = sn.Model(lambda x: sn.slim.fully_connected(x, 8, sn.tanh), (1,), seed=0)
        >>> tiny = model.quantize(x)
        >>> tiny.is_quantized, bool(abs(tiny.predict(x) - model.predict(x)).max() < 0.02)
        (True, True)
        """
        options = Options(
            epochs=1 if epochs == 0 else epochs, batch_size=batch_size, optimizer=optimizer,
            learning_rate=learning_rate, clip_norm=clip_norm, sample_weight=sample_weight,
            validation_data=validation_data,
            weight_decay=weight_decay, class_weight=class_weight, validation_split=validation_split,
            augment=augment, freeze=freeze, logdir=logdir, resume=resume, strategy=strategy,
            verbose=verbose, patience=patience, callback=_on_states(callback, self._of),
        )  # fmt: skip
        if not epochs:
            options.refuse_training("quantize trains only with `epochs`")
        return self._derived(*quantized(self._state, x, y, options, trains=bool(epochs)))

    def prune(self, channels: Mapping[str, Iterable[int]]) -> Model:
        """Return a new model without some channels and the ones tied to them. Nothing trains.

        Parameters
        ----------
        channels : dict
            For layers named as in `widths`, the present indices of the output channels to remove.

        Returns
        -------
        Model

        Raises
        ------
        ValueError
            For an unknown layer or index, a layer's last channel, or a channel that is tied to
            the input or the outputs or that an op mixes with others.

        Examples
        --------
        >>> def network(x):
        ...     return sn.slim.stack(x, sn.slim.fully_connected, [5, 2], scope="fc")
        >>> sn.Model(network, (3,)).prune({"fc/fc_1": [0, 3]}).report.kept
        {'fc/fc_1': [1, 2, 4], 'fc/fc_2': [0, 1]}
        """
        if not isinstance(channels, Mapping):
            raise TypeError(f"prune takes a dict such as {{'conv1': [0, 3]}}, not {channels!r:.80}")
        surgery = Surgery(self._channels, self._channels.survivors(channels))
        state = self._state.after(surgery)
        return self._derived(state, report_of(surgery, state.network))

    def widen(self, factor: float) -> Model:
        """Return a model with wider layers that computes the same function. Nothing trains.

        New channels come after the old ones. They have random weights, and are read with weights
        of zero. MorphNet's cycle is ``model.shrink(...).widen(...)``, and then `fit` or `shrink`.
        The result of a quantized model computes in floats.

        Parameters
        ----------
        factor : float
            At least 1. Each layer that `prune` could cut becomes so many times as wide, rounded.

        Returns
        -------
        Model

        Examples
        --------
        >>> def network(x):
        ...     return sn.slim.stack(x, sn.slim.fully_connected, [4, 2], scope="fc")
        >>> sn.Model(network, (3,)).widen(1.5).widths
        {'fc/fc_1': 6, 'fc/fc_2': 2}
        """
        state = in_floats(self._state)
        channels = Channels(state.network) if self.is_quantized else self._channels
        return self._of(widened(state, channels, factor))

    def predict(self, x: Any) -> Any:
        """Return the network's raw outputs, in inference mode: an array, or a dict of several.

        `x` has any form that `fit` takes. A data frame's columns are matched by the names that
        `fit` saw.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (2,)).predict([[1, 2]])
        array([[2., 4.]], dtype=float32)
        """
        return predicted(self._predictor, x)

    def __call__(self, x: Any, outputs: str | list[str] | None = None) -> Any:
        """Apply the network to tensors, as a function.

        In another model's network, the layers become that model's own: they start from this
        model's weights, keep their names, and are trained and cut with the rest. This model stays
        as it is. Anywhere else the weights are constants, and the network is in inference mode.

        Parameters
        ----------
        x : Tensor or dict
            A batch of examples. Float64 makes a float32 model compute in float64. Outside of a
            network, a traced function and eager mode, arrays give arrays.
        outputs : str or list of str, optional
            Outputs, or layers as `widths` names them. ``"conv2"`` is that layer's result, after
            its norm and activation, and ``"logits:input"`` is what that one reads. A list gives
            a dict.

        Examples
        --------
        >>> def network(x):
        ...     return sn.slim.stack(x, sn.slim.fully_connected, [8, 2], scope="fc")
        >>> old = sn.Model(network, (3,))
        >>> def new_head(x):
        ...     return sn.slim.fully_connected(old(x, "fc/fc_1"), 5, None, scope="head")
        >>> sn.Model(new_head, (3,)).widths
        {'fc/fc_1': 8, 'head': 5}
        """
        state = self._state
        if applying.is_symbolic(x):
            retrace_unless(lambda: self._state is state)
            return applying.applied(state, x, outputs)
        if outputs is None:
            return self.predict(x)
        predictor, examples = self._predictor, read_examples(Checker(state, "ignored"), x)
        wanted = applying.tensors_named(predictor.network, outputs)
        return applying.plain(state, predictor.predict(examples, wanted), outputs)

    def predict_proba(self, x: Any) -> Any:
        """Return a classifier's probabilities: the softmax of its outputs, or their sigmoids.

        Of several outputs, a dict has those that are known to be classifiers'.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (2,)).predict_proba([[1, 1]])
        array([[0.5, 0.5]], dtype=float32)
        """
        outputs, found = self._state.outputs, self.predict(x)
        if len(outputs) == 1:
            return self._state.output.probabilities(found)
        if not any(output.classifies for output in outputs.values()):
            raise ValueError("predict_proba needs an output whose loss is a cross-entropy")
        return {x: each.probabilities(found[x]) for x, each in outputs.items() if each.classifies}

    def evaluate(
        self, x: Any, y: Any = None, *, sample_weight: Any = None, details: bool = False
    ) -> dict[str, Any]:
        """Return the mean ``"loss"``, without regularization, and a classifier's ``"accuracy"``.

        The arguments are as for `fit`. Several outputs have keys such as ``"kind/accuracy"``.

        `details` adds the ``"constant_loss"`` of a guess that knows only the targets' mean, or how
        often each class occurs. A classifier also gets ``"constant_accuracy"``, and lists of each
        class's ``"recall"`` and count, ``"support"``. A regression gets ``"r2"``, and lists of each
        target's ``"rmse"`` and ``"constant_rmse"``.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (1,), loss="mse").evaluate([1, 2], [2, 2])
        {'loss': 2.0}
        """
        examples = read_examples(check := Checker(self._state), x, y, sample_weight)
        return (evaluate_in_detail if details else evaluate)(self._predictor, check.state, examples)

    @property
    def inputs(self) -> dict[str, Input]:
        """The `shape` of one example and the `dtype` of each input, by its name.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (None, 3)).inputs
        {'input': Input(shape=(None, 3), dtype=dtype('float32'))}
        """
        return dict(self._state.inputs)

    @property
    def outputs(self) -> dict[str, Output]:
        """The `shape` for one example and the `dtype` of each output, by its name.

        Each also has a `loss_name`, which is None until targets have decided it; the `class_axis`,
        counted from the end; and ``probabilities(values)``, which does what `predict_proba` does.

        Examples
        --------
        >>> sn.Model(lambda x: {"twice": 2 * x}, (3,)).outputs["twice"].shape
        (3,)
        """
        return dict(self._state.outputs)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of float in which it computes.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (3,)).dtype
        dtype('float32')
        """
        return self._state.dtype

    @property
    def columns(self) -> dict[str, dict[str, list[str]]]:
        """The column names of the data frames that it was fitted on, by input and by output.

        `predict` and the command line find columns by these. They may be set.

        Examples
        --------
        >>> sn.load("prices.slimnet").columns  # doctest: +SKIP
        {'inputs': {'input': ['area', 'age']}, 'targets': {'output': ['price']}}
        """
        found: dict[str, dict[str, list[str]]] = {"inputs": {}, "targets": {}}
        for key, names in self._state.columns.items():
            role, _, end = key.partition("/")
            found["inputs" if role == "input" else "targets"][end] = list(names)
        return found

    @columns.setter
    def columns(self, given: Mapping[str, Mapping[str, Iterable[str]]]) -> None:
        self._adopt(self._state.with_columns(given))

    @cached_property
    def cost(self) -> Cost:
        """``flops`` for one example at inference, two a multiply-add; and trainable ``params``.

        Open sizes count as those of the data last fitted, or of the `input_shape` given to `load`.

        Examples
        --------
        >>> sn.Model(lambda x: sn.slim.fully_connected(x, 10), (4,)).cost
        Cost(flops=80, params=50)
        """
        return cost_of(self._state.network)

    @property
    def memory(self) -> Memory:
        """``flash`` and ``ram`` in bytes, as ``export("net.c")`` lays them out.

        They are exact: the constants in the object file, and the header's arena. Open sizes count
        as for `cost`. It raises ValueError for a model that cannot be written as C.

        Examples
        --------
        >>> sn.Model(lambda x: sn.slim.fully_connected(x, 10), (4,)).memory
        Memory(flash=200, ram=64)
        """
        return memory_of(self._state)

    @property
    def is_quantized(self) -> bool:
        """Whether it computes in integers, as a model from `quantize` or an int8 file does.

        Examples
        --------
        >>> sn.Model(lambda x: 2 * x, (2,)).is_quantized
        False
        """
        return self._state.is_quantized

    @property
    def widths(self) -> dict[str, int]:
        """The output channels of each convolution and dense layer, by its scope.

        Examples
        --------
        >>> sn.Model(lambda x: sn.slim.fully_connected(x, 10, scope="fc"), (4,)).widths
        {'fc': 10}
        """
        return self._channels.widths

    @property
    def layers(self) -> list[Row]:
        """The rows of `summary`, as named tuples.

        Examples
        --------
        >>> sn.Model(lambda x: sn.slim.fully_connected(x, 10, scope="fc"), (4,)).layers
        [Row(name='fc', output=(10,), params=50, flops=80)]
        """
        return rows_of(self._channels)

    @property
    def schema(self) -> dict[str, Any] | None:
        """For a model from ``slimnet train``, the names that it was trained with; otherwise None.

        ``"inputs"`` and ``"targets"`` each map a column's name to its labels, or to None if it
        holds numbers. `predict` takes a data frame with those columns, or an array that has the
        inputs in that order, those with labels as one-hot.
        If the table had missing cells, ``"fills"`` has what stands in for one in each column, and
        each column in ``"flagged"`` is followed by an input that is 1 where it was filled.

        Set it to give the command line names for a model of one input and one output.

        Examples
        --------
        >>> sn.load("fruit.slimnet").schema  # doctest: +SKIP
        {'inputs': {'mass': None, 'skin': ['red', 'tan']}, 'targets': {'kind': ['apple', 'pear']}}
        """
        schema = self._state.schema
        return None if schema is None else copy.deepcopy(schema.as_json())

    @schema.setter
    def schema(self, fields: dict[str, Any] | None) -> None:
        self._adopt(self._state.with_schema(copy.deepcopy(fields)))

    def summary(self) -> str:
        """Return a table of the layers.

        Examples
        --------
        >>> print(sn.Model(lambda x: sn.slim.fully_connected(x, 10, scope="fc"), (4,)).summary())
        layer  output  parameters  FLOPs
        --------------------------------
        fc       [10]          50     80
        --------------------------------
        total                  50     80
        In C: 200 bytes of flash, 64 of RAM
        """
        return self._summary().text()

    def _summary(self) -> Table:
        return summary_of(self._channels, memory_if_any(self._state))

    def get_weights(self) -> dict[str, Array]:
        """Return a copy of each variable by its name, the statistics of batch norm included.

        Examples
        --------
        >>> list(sn.Model(lambda x: sn.slim.fully_connected(x, 3, scope="fc"), (4,)).get_weights())
        ['fc/weights', 'fc/biases']
        """
        return {name: value.copy() for name, value in self._state.values.items()}

    def set_weights(self, mapping: Mapping[str, Any]) -> None:
        """Set some variables by name: all that are given, or none if one does not fit.

        Examples
        --------
        >>> model = sn.Model(lambda x: sn.slim.fully_connected(x, 1, scope="fc"), (2,))
        >>> model.set_weights({"fc/weights": [[1], [2]]})
        >>> model.predict([[3, 4]])
        array([[11.]], dtype=float32)
        """
        if not isinstance(mapping, Mapping):
            raise TypeError(f"set_weights takes a dict of arrays by name, not {type(mapping)}")
        self._adopt(self._state.with_weights(mapping))

    def restore(self, checkpoint: PathLike) -> None:
        """Take every variable, by its name, from a TensorFlow or Slim checkpoint.

        Parameters
        ----------
        checkpoint : str or Path
            A prefix such as ``"logs/model.ckpt-100"``, or a folder for its latest checkpoint.
            What else it holds, such as an optimizer's slots, is ignored.

        Raises
        ------
        ValueError
            If a variable is missing or has another shape. Nothing is restored then.

        Examples
        --------
        >>> model.restore("logs/model.ckpt-100")  # doctest: +SKIP
        """
        self._adopt(exchange.restored(self._state, checkpoint))

    def save(self, path: PathLike) -> None:
        """Write the whole model to one ``.slimnet`` file, which `load` reads with no source code.

        The file is replaced atomically, and has a checksum.

        Examples
        --------
        >>> model.save("digits.slimnet")  # doctest: +SKIP
        """
        if exchange.is_foreign(path):
            raise ValueError(f"save writes .slimnet files, so {os.fspath(path)} would be misnamed")
        with atomic_write(path) as file:
            storage.write(file, self._state, self.report)

    def export(self, path: PathLike, *, stateful: bool = False, ends: str | None = None) -> None:
        """Write the network, in inference mode, for another runtime.

        Parameters
        ----------
        path : str or Path
            Its ending picks the format: ``.tflite`` for LiteRT, ``.onnx``, or ``.pb``, a frozen
            TensorFlow graph. Each takes any number of examples. ``.c`` gives C99 that runs one
            example at a time with no library, and a header of the same stem beside it.
        stateful : bool
            For streaming, let the LSTM layers of a ``.tflite`` file go on from the state in which
            the last call has left them. Otherwise each call gives what `predict` gives.
        ends : {"float", "int8"}, optional
            What a quantized model's file takes and gives. By default a loaded model keeps its
            file's ends, and another has int8 in ``.tflite`` and ``.c``, and floats in ``.onnx``.

        Raises
        ------
        ValueError
            If the format lacks an op of the network, which the message names, or cannot keep the
            digits of a float64 model. No file is written.

        Examples
        --------
        >>> model.export("digits.tflite")  # doctest: +SKIP
        """
        exchange.export(self._state, path, stateful, ends)

    def _attributes(self) -> dict[str, Any]:
        """Return what a subclass or a user has set on the object."""
        own = ("_state", "_last_predictor", "_channels", "cost", "report")
        return {name: value for name, value in vars(self).items() if name not in own}

    def __deepcopy__(self, memo: dict[int, Any]) -> Model:
        # A state never changes, and sharing it keeps a loss function that no file could hold.
        twin = memo[id(self)] = self._of(self._state, copy.deepcopy(self.report, memo))
        vars(twin).update(copy.deepcopy(self._attributes(), memo))
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        # A session cannot be pickled, so this is the bytes of a file.
        file = io.BytesIO()
        storage.write(file, self._state, self.report)
        return file.getvalue(), self._state.device, *self._attributes().items()

    def __setstate__(self, pickled: tuple[Any, ...]) -> None:
        data, device, *attributes = pickled
        state, self.report = storage.read(io.BytesIO(data), "a pickled model")
        self._adopt(replace(state, device=device))
        vars(self).update(attributes)

    def _repr_html_(self) -> str | None:
        return self._summary().html() if self._state.network.has_known_sizes else None

    def __repr__(self) -> str:
        state = self._state
        ends = (
            state.plain({name: end.shape for name, end in getattr(state, key).items()}, key)
            for key in ("inputs", "outputs")
        )
        if not state.network.has_known_sizes:
            return "<Model {} -> {}>".format(*ends)
        return "<Model {} -> {}: {:,} FLOPs, {:,} params>".format(*ends, *self.cost)
