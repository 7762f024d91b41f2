"""Torch-Pruning (Fang et al., 2023): train whole, cut to the budget at once, and fine-tune."""

import copy
import math
from functools import partial
from itertools import chain, count, islice
from typing import NamedTuple

import torch
import torch_pruning
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_pruning import importance

from benchmarks.networks import LOGITS, Conv, MeanPool, Network, Residual
from benchmarks.peers import for_torch
from benchmarks.quality_tasks import BATCH_SIZE, TASKS

# Each is a measure of importance, and whether it ranks the channels of all layers together.
RANKINGS = {
    "local magnitude": (importance.GroupMagnitudeImportance, False),
    "global magnitude": (importance.GroupMagnitudeImportance, True),
    "global LAMP": (importance.LAMPImportance, True),
    "global Taylor": (importance.GroupTaylorImportance, True),
}
# Peaks of Adam's one-cycle schedule for the whole network, which batch norm lets go faster.
_DENSE_RATES = {"resnet": 0.01, "plain": 0.002}
# The share of the steps that precede the cut. Half of them did worse wherever that was tried.
_DENSE_SHARE = 0.25
N_TAYLOR_EXAMPLES = 512
_N_BISECTIONS = 10


class Setting(NamedTuple):
    """A ranking, and the peak rate of fine-tuning."""

    ranking: str = "global LAMP"
    rate: float = 0.01


CHOICES = {"ranking": list(RANKINGS), "rate": [0.01, 0.03]}
# What `search` found.
CHOSEN = {
    TASKS["resnet8"]: Setting("global Taylor", 0.01),
    TASKS["cnn"]: Setting("global Taylor", 0.01),
    TASKS["strided"]: Setting("local magnitude", 0.03),
    TASKS["mlp"]: Setting("local magnitude", 0.01),
    TASKS["letters"]: Setting("global magnitude", 0.03),
}


def _build(task, example, n_classes):
    if task.kind == "resnet":
        layers = [Conv(task.widths[0])]
        for stride, outer, inner in task.blocks:
            shortcut = [Conv(outer, 1, stride, relu=False)] if stride > 1 else []
            layers.append(Residual([Conv(inner, 3, stride), Conv(outer, relu=False)], shortcut))
        network = Network([*layers, MeanPool(), LOGITS], example, BATCH_SIZE)
        return nn.Sequential(*for_torch.build(network, threads=1)[1:])
    modules, shape = [], example[::-1]
    for width, stride in zip(task.widths, task.strides, strict=False):
        modules += [nn.Conv2d(shape[0], width, 3, stride, 1), nn.ReLU(inplace=True)]
        shape = width, *(-(-size // stride) for size in shape[1:])
    modules.append(nn.Flatten())
    n_inputs = math.prod(shape)
    for width in task.widths[len(task.strides) :]:
        modules += [nn.Linear(n_inputs, width), nn.ReLU(inplace=True)]
        n_inputs = width
    return nn.Sequential(*modules, nn.Linear(n_inputs, n_classes))


def _tensors(examples):
    x, y = map(torch.tensor, examples)
    return (x.permute(0, 3, 1, 2) if x.ndim == 4 else x), y.long()


def _sparing_the_best(measure):
    """Torch-Pruning leaves a layer whole if it would lose every channel, and misses the budget."""

    def spared(group):
        scores = measure(group)
        scores[scores.argmax()] = math.inf
        return scores

    return spared


def _flops(module, x):
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        module.eval()(x[:1])
    return counter.get_total_flops()


def _pruned(dense, x, ranking, ratio, pruners):
    module, (measure, is_global) = copy.deepcopy(dense).eval(), ranking
    *_, last = (m for m in module.modules() if isinstance(m, nn.Linear | nn.Conv2d))
    heads = {getattr(m, "qkv", m): m.num_heads for m in module.modules() if hasattr(m, "num_heads")}
    pruner = torch_pruning.pruner.BasePruner(
        module, x[:1], _sparing_the_best(measure()), is_global, ratio, ignored_layers=[last],
        customized_pruners=pruners, num_heads=heads,
    )  # fmt: skip
    for weight, original in zip(module.parameters(), dense.parameters(), strict=True):
        weight.grad = original.grad.clone()
    pruner.step()
    return module


def within_budget(dense, x, ranking, share, flops=_flops, pruners=None):
    """Return the copy that the least pruning ratio brings within the budget.

    `dense` holds the gradients that Taylor's ranking reads.
    """
    limit, low, high, best = share * flops(dense, x), 0.0, 1.0, None
    for _ in range(_N_BISECTIONS):
        ratio = (low + high) / 2
        module = _pruned(dense, x, ranking, ratio, pruners)
        if flops(module, x) <= limit:
            best, high = module, ratio
        else:
            low = ratio
    return best


def _sliced_forward(conv, x):
    rows, columns = conv.stride
    return nn.functional.conv2d(x[..., ::rows, ::columns], conv.weight, conv.bias)


def _avoid_strided_pointwise(module):
    """Slice instead: PyTorch 2.13 corrupts the heap in the gradient of a narrow, strided 1x1."""
    convs = (layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    strided = [conv for conv in convs if conv.kernel_size == (1, 1) and conv.stride != (1, 1)]
    for conv in strided:
        conv.forward = partial(_sliced_forward, conv)
    return strided


def train(module, x, y, steps, rate, seed, loss=nn.functional.cross_entropy):
    """Take a range of the batches that a seed gives, with Adam in one cycle up to a rate."""
    order = torch.Generator().manual_seed(seed)
    epochs = (torch.randperm(len(x), generator=order).split(BATCH_SIZE) for _ in count())
    module.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(module.parameters(), foreach=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, len(steps), pct_start=0.1)
    diverted = _avoid_strided_pointwise(module)
    for rows in islice(chain.from_iterable(epochs), steps.start, steps.stop):
        optimizer.zero_grad()
        loss(module(x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    for conv in diverted:
        del conv.forward
    return module


class Contender:
    """Tries settings on one task with one seed. They share the training that precedes the cut."""

    def __init__(self, task, training, seed):
        torch.set_num_threads(1)
        torch.manual_seed(seed)
        self._task, self._seed = task, seed
        self._x, self._y = _tensors(training)
        self._n_steps = task.epochs * math.ceil(len(self._x) / BATCH_SIZE)
        self._cut = round(_DENSE_SHARE * self._n_steps)
        module = _build(task, training[0].shape[1:], int(self._y.max()) + 1)
        self._dense = self._train(module, 0, self._cut, _DENSE_RATES[task.kind])

    def _train(self, module, start, stop, rate):
        return train(module, self._x, self._y, range(start, stop), rate, self._seed)

    def run(self, setting, held_out):
        """Return the accuracy, the FLOPs and the widths of the result."""
        x, y = self._x[:N_TAYLOR_EXAMPLES], self._y[:N_TAYLOR_EXAMPLES]
        self._dense.eval().zero_grad()
        nn.functional.cross_entropy(self._dense(x), y).backward()
        module = within_budget(self._dense, x, RANKINGS[setting.ranking], self._task.share)
        self._train(module, self._cut, self._n_steps, setting.rate).eval()
        x, y = _tensors(held_out)
        with torch.no_grad():
            answers = torch.cat([module(batch).argmax(1) for batch in x.split(256)])
        widths = [len(weight) for weight in module.parameters() if weight.ndim > 1]
        return float((answers == y).float().mean()), _flops(module, x), widths


def search(task, training, validation):
    """Return the best setting for one seed, choosing one field after another."""
    contender, best, results = Contender(task, training, 0), Setting(), {}
    for field, values in CHOICES.items():
        for setting in (best._replace(**{field: value}) for value in values):
            if setting not in results:
                results[setting] = contender.run(setting, validation)
                print(setting, *results[setting], flush=True)
        best = max(results, key=results.get)
    return best
