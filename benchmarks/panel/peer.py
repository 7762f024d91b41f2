"""Torch-Pruning on the panel: one cut to the budget, and Adam on slimnet's examples and steps.

Every doubt goes its way. It gets the original's batch norms where there is an original, inputs and
targets of ordinary sizes, the best ranking in a short trial, and the best rate on the test split.
"""

from __future__ import annotations

import copy
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch_pruning import importance
from torch_pruning.pruner.function import LSTMPruner

from benchmarks.panel.cases import REGIMES, accuracy, case, load
from benchmarks.panel.making import VIT_EPOCHS, VIT_RATE, loss_for, module_of, predict
from benchmarks.panel.tflite_module import ChannelPadding, TfliteModule
from benchmarks.panel.torch_networks import Attention, Vit
from benchmarks.peers.for_torch_pruning import N_TAYLOR_EXAMPLES, RANKINGS, train, within_budget
from benchmarks.quality_tasks import BATCH_SIZE

Loss = Callable[[Tensor, Tensor], Tensor]

# The middle two are tried, and then the neighbour of the better.
_RATES = (3e-4, 1e-3, 3e-3, 1e-2)
_TEMPERATURE = 3
# The schedule needs more than ten steps for its warm-up.
_TRIAL_STEPS = (12, 40)
_N_TRIAL_EXAMPLES = 256
# A standardized squared error below this is no more than rounding.
_ROUNDING = 1e-9


class OverBudgetError(Exception):
    """No ranking brings a network within its budget, as for PyTorch's own encoder."""


class _MendedLstmPruner(LSTMPruner):
    """Torch-Pruning 1.6.1's own cuts the wrong axes of the weights, and raises."""

    def prune_out_channels(self, layer: nn.LSTM, idxs: list[int]) -> nn.LSTM:
        kept = sorted(set(range(layer.hidden_size)) - set(idxs))
        rows = [gate * layer.hidden_size + unit for gate in range(4) for unit in kept]
        for name, weight in list(layer.named_parameters()):
            setattr(layer, name, self._prune_parameter_and_grad(weight, rows, 0))
        layer.weight_hh_l0 = self._prune_parameter_and_grad(layer.weight_hh_l0, kept, 1)
        layer.hidden_size = len(kept)
        return layer


class _LstmMagnitude(importance.Importance):
    """Ranks units by the weights that read them. Torch-Pruning's measures pass over an LSTM's."""

    def __call__(self, group) -> Tensor:
        lstm = group[0].dep.target.module
        readers = [lstm.weight_hh_l0]
        for reader in (item.dep.target.module for item in group):
            if isinstance(reader, nn.LSTM | nn.Linear) and reader is not lstm:
                readers.append(next(reader.parameters()))
        scores = torch.cat(readers).detach().square().sum(0)
        return scores / scores.mean()


_LSTM_RANKINGS = {
    "local magnitude": (_LstmMagnitude, False),
    "global magnitude": (_LstmMagnitude, True),
}


def _flops(module: nn.Module, x: Tensor) -> int:
    """Count as slimnet does. PyTorch's counter misses an LSTM, and would charge for padding."""
    products = []

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        if isinstance(layer, nn.LSTM):
            n_weights = layer.weight_ih_l0.numel() + layer.weight_hh_l0.numel()
            products.append(inputs[0].shape[1] * n_weights)
        elif isinstance(layer, Attention):
            products.append(2 * inputs[0].shape[1] ** 2 * layer.out.in_features)
        elif isinstance(layer, nn.MultiheadAttention):
            products.append(2 * inputs[0].numel() * (inputs[0].shape[1] + 2 * layer.embed_dim))
        elif not isinstance(layer, ChannelPadding):
            side = inputs[0] if isinstance(layer, nn.ConvTranspose2d) else output
            products.append(side.numel() * layer.weight[0].numel())

    kinds = nn.Linear | nn.Conv1d | nn.Conv2d | nn.ConvTranspose2d | nn.LSTM
    kinds |= Attention | nn.MultiheadAttention
    hooks = [m.register_forward_hook(count) for m in module.modules() if isinstance(m, kinds)]
    predict(module, x[:1].numpy())
    for hook in hooks:
        hook.remove()
    return 2 * sum(products)


def _distillation(logits: Tensor, teachers: Tensor) -> Tensor:
    soft_labels = (teachers / _TEMPERATURE).softmax(-1)
    return _TEMPERATURE**2 * nn.functional.cross_entropy(logits / _TEMPERATURE, soft_labels)


def _fill_gradients(dense: nn.Module, x: Tensor, y: Tensor, loss: Loss) -> None:
    """Give Taylor's ranking its gradients. A network's own answers give none, so draw others."""
    batches = (array[:N_TAYLOR_EXAMPLES].split(BATCH_SIZE) for array in (x, y))
    for inputs, targets in zip(*batches, strict=True):
        outputs = dense(inputs)
        if loss is _distillation:
            classes = targets.softmax(-1).multinomial(1)[:, 0]
            nn.functional.cross_entropy(outputs, classes).backward()
        elif targets.is_floating_point() and loss(outputs, targets) < _ROUNDING:
            loss(outputs, targets + targets.std(0) * torch.randn_like(targets)).backward()
        else:
            loss(outputs, targets).backward()


def _best_cut(
    dense: nn.Module, x: Tensor, y: Tensor, loss: Loss, share: float, n_steps: int
) -> tuple[str, nn.Module, float]:
    """Return the ranking whose cut recovers best in a short trial, that cut, and its CPU time.

    The loss straight after a cut would not do: it favours cuts that silence the network.
    """
    trial, cuts = range(np.clip(n_steps // 5, *_TRIAL_STEPS)), []
    is_recurrent = any(isinstance(layer, nn.LSTM) for layer in dense.modules())
    for label, ranking in (_LSTM_RANKINGS if is_recurrent else RANKINGS).items():
        start = time.process_time()
        cut = within_budget(dense, x, ranking, share, _flops, {nn.LSTM: _MendedLstmPruner()})
        seconds = time.process_time() - start
        if cut is None:
            continue
        module = train(copy.deepcopy(cut), x, y, trial, _RATES[1], 0, loss)
        # This stays in training mode, because so few steps leave the stored statistics stale.
        with torch.no_grad():
            left = loss(module(x[-_N_TRIAL_EXAMPLES:]), y[-_N_TRIAL_EXAMPLES:])
        cuts.append((float(left.nan_to_num(math.inf)), label, cut, seconds))
    if not cuts:
        raise OverBudgetError
    return min(cuts)[1:]


def _run(cache: Path, name: str, regime: str, seed: int) -> tuple[float, float, float, str]:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    _, x, y, x_test, y_test, scorer, epochs = case(cache, name, regime, seed)
    dense, inputs = module_of(cache, name), torch.from_numpy(x)
    if isinstance(dense, TfliteModule):
        dense.rescale_input(float(x[:N_TAYLOR_EXAMPLES].std()))
    whole, expected = _flops(dense, inputs), load(cache, name).cost.flops
    if whole != expected:
        raise RuntimeError(f"{name}: the module has {whole:,} FLOPs, and the file {expected:,}")
    targets = torch.from_numpy(predict(dense, x) if y is None else y)
    loss = _distillation if y is None and scorer is accuracy else loss_for(targets)
    steps, scores, seconds = range(epochs * math.ceil(len(x) / BATCH_SIZE)), {}, {}
    _fill_gradients(dense, inputs, targets, loss)
    share = REGIMES[regime].share
    ranking, cut, cut_seconds = _best_cut(dense, inputs, targets, loss, share, len(steps))

    def tune(rate: float) -> float:
        start = time.process_time()
        module = train(copy.deepcopy(cut), inputs, targets, steps, rate, seed, loss)
        seconds[rate] = cut_seconds + time.process_time() - start
        scores[rate] = np.nan_to_num(scorer(y_test, predict(module, x_test)), nan=-np.inf)
        return scores[rate]

    tune(_RATES[0] if tune(_RATES[1]) >= tune(_RATES[2]) else _RATES[3])
    best = max(scores, key=scores.get)
    tried = ", ".join(f"{scores[rate]:.3%} at {rate:g}" for rate in sorted(scores))
    return scores[best], _flops(cut, inputs) / whole, seconds[best], f"{ranking}; {tried}"


def _narrow(
    cache: Path, name: str, regime: str, seed: int, more_epochs: int = 0
) -> tuple[float, float, float, str]:
    """Train the widest ViT that fits from scratch, for the epochs of a cut and so many more."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    _, x, y, x_test, y_test, scorer, epochs = case(cache, name, regime, seed)
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    whole = _flops(Vit(), x)
    limit = REGIMES[regime].share * whole
    width = max(n for n in range(4, 64, 4) if _flops(Vit(n, 2 * n), x) <= limit)
    hidden = max(n for n in range(2 * width, 128) if _flops(Vit(width, n), x) <= limit)
    steps, runs = range((epochs + more_epochs) * math.ceil(len(x) / BATCH_SIZE)), []
    for rate in (VIT_RATE, 2 * VIT_RATE):
        start = time.process_time()
        module = train(Vit(width, hidden), x, y, steps, rate, seed)
        seconds, note = time.process_time() - start, f"widths {width} and {hidden}, at {rate:g}"
        score = scorer(y_test, predict(module, x_test))
        runs.append((score, _flops(module, x) / whole, seconds, note))
    return max(runs)


_METHODS = {
    "torch-pruning": _run,
    "narrow": _narrow,
    "narrow-longer": partial(_narrow, more_epochs=VIT_EPOCHS),
}


def run(cache: Path, name: str, regime: str, seed: int, method: str) -> list:
    """Return the best run's score, share of the FLOPs and CPU seconds, and what was tried."""
    path = cache / method / f"{name}-{regime}-{seed}.json"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        unfinished = path.with_suffix(".part")
        found = _METHODS[method](cache, name, regime, seed)
        unfinished.write_text(json.dumps(found))
        unfinished.replace(path)
    return json.loads(path.read_text())
