"""Fills the cache: each network's file, its arrays, and its weights for PyTorch."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.panel import data, torch_networks
from benchmarks.panel.cases import NETWORKS, load, path_of
from benchmarks.panel.data import Split
from benchmarks.panel.tflite_module import TfliteModule
from benchmarks.peers.for_torch_pruning import train
from benchmarks.quality_tasks import BATCH_SIZE

_IMAGENET_MEAN, _IMAGENET_DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
VIT_EPOCHS, VIT_RATE = 4, 0.003
_MODULES: dict[str, Callable[[], nn.Module]] = {
    "mobilenet": torch_networks.mobilenet,
    "watch": torch_networks.watch,
    "lstm": torch_networks.Lstm,
    "borehole": torch_networks.borehole,
    "unet": torch_networks.UNet,
    "normed": torch_networks.normed,
    "vgg": torch_networks.vgg,
    "letters": torch_networks.letters,
    "diamonds": torch_networks.diamonds,
    "resnet18": torch_networks.resnet18,
    "norm_first": partial(torch_networks.Encoder, norm_first=True),
    "norm_last": partial(torch_networks.Encoder, norm_first=False),
    "vit": torch_networks.Vit,
}


class Sources(NamedTuple):
    """Where the outside data is. Only a network that is not yet in the cache needs its own."""

    resnet: Path | None
    cifar: Path | None
    fashion: Path | None
    letters: Path | None
    wheels: Path | None


def module_of(cache: Path, name: str) -> nn.Module:
    """Return a cached network in PyTorch, with its batch norms if it was trained here."""
    path = path_of(cache, name)
    if name not in _MODULES:
        return TfliteModule(path, NETWORKS[name].outputs).eval()
    module = _MODULES[name]()
    module.load_state_dict(torch.load(path.with_suffix(".pt"), weights_only=True))
    return module.eval()


def predict(module: nn.Module, x: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return torch.cat(list(map(module.eval(), torch.from_numpy(x).split(BATCH_SIZE)))).numpy()


def loss_for(y: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the cross-entropy for classes, and else the squared error of standardized targets."""
    if not y.is_floating_point():
        return nn.functional.cross_entropy
    scale = y.std(0)
    return lambda outputs, targets: ((outputs - targets) / scale).square().mean()


def _channels_first(x: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(x.transpose(0, 3, 1, 2))


def _doubled(images: Split, n_examples: int) -> Split:
    """Return the first images at twice the size, with pixels from 0 to 1."""

    def doubled(x: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(x[:n_examples] / 255).permute(0, 3, 1, 2)
        pixels = nn.functional.interpolate(pixels, scale_factor=2, mode="bilinear")
        return pixels.permute(0, 2, 3, 1).contiguous().numpy()

    return images._replace(x_test=images.x_test[:2000]).with_inputs(doubled)


def _write_onnx(module: nn.Module, x: np.ndarray, path: Path) -> None:
    torch.save(module.state_dict(), path.with_suffix(".pt"))
    torch.onnx.export(
        module.eval(), (torch.from_numpy(x[:1]),), path, dynamo=False, input_names=["x"],
        output_names=["y"], dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
    )  # fmt: skip


def _train_in_torch(
    path: Path, split: Split, epochs: int, rate: float, mirrors: bool = False
) -> Split:
    module, x, y = _MODULES[path.stem](), torch.from_numpy(split.x), torch.from_numpy(split.y)
    if mirrors:
        x, y = torch.cat([x, x.flip(-1)]), y.repeat(2)
    train(module, x, y, range(epochs * math.ceil(len(x) / BATCH_SIZE)), rate, 0, loss_for(y))
    _write_onnx(module, split.x, path)
    return split


def _train_in_keras(path: Path, split: Split) -> Split:
    from benchmarks.panel import keras_networks

    weights = getattr(keras_networks, path.stem)(split, path)
    state = _MODULES[path.stem]().state_dict()
    tensors = [tensor for tensor in state.values() if tensor.is_floating_point()]
    for tensor, weight in zip(tensors, weights, strict=True):
        tensor.copy_(torch.tensor(weight))
    torch.save(state, path.with_suffix(".pt"))
    return split


def _write(path: Path, source: Callable[[str], Path]) -> Split:
    """Write the network that a path is named after, and return its examples."""
    name = path.stem
    in_torch, in_keras = partial(_train_in_torch, path), partial(_train_in_keras, path)
    match name:
        case "resnet8":
            shutil.copyfile(source("resnet"), path)
            return data.cifar(source("cifar"))
        case "mobilenet":
            return in_torch(data.fashion(source("fashion")).with_inputs(_channels_first), 3, 0.01)
        case "watch":
            return in_keras(data.watch(source("wheels")))
        case "lstm":
            return in_torch(data.spoken_digits(source("wheels")), 25, 0.005)
        case "borehole":
            return in_keras(data.borehole())
        case "unet":
            images = data.cifar(source("cifar")).with_inputs(lambda x: _channels_first(x / 255))
            return in_torch(data.noisy(images._replace(x_test=images.x_test[:1000]), 0.2), 3, 0.004)
        case "normed":
            return in_keras(data.fashion(source("fashion")).with_inputs(lambda x: np.rint(255 * x)))
        case "vgg":
            images = data.cifar(source("cifar")).with_inputs(lambda x: _channels_first(x / 64 - 2))
            return in_torch(images, 6, 0.002, mirrors=True)
        case "letters":
            return in_torch(data.letters(source("letters")), 25, 0.005)
        case "diamonds":
            return in_torch(data.diamonds(source("wheels")), 15, 0.005)
        case "norm_first" | "norm_last":
            return in_torch(data.digits(), 40, 0.002)
        case "vit":
            images = data.fashion(source("fashion")).with_inputs(_channels_first)
            return in_torch(images, VIT_EPOCHS, VIT_RATE)
        case "resnet18":
            from huggingface_hub import hf_hub_download
            from safetensors.torch import load_file

            images = _doubled(data.cifar(source("cifar")), NETWORKS[name].n_many).with_inputs(
                lambda x: _channels_first((x - _IMAGENET_MEAN) / _IMAGENET_DEVIATION)
            )
            module = _MODULES[name]()
            weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
            module.load_state_dict(load_file(weights))
            _write_onnx(module, images.x, path)
            y, y_test = (predict(module, x).argmax(1) for x in (images.x, images.x_test))
        case "iris":
            member = "modules/iris_landmark/iris_landmark.tflite"
            path.write_bytes(data.in_wheel(source("wheels"), "mediapipe", member).read())
            images = _doubled(data.cifar(source("cifar")), NETWORKS[name].n_many)
            module = module_of(path.parent, name)
            y, y_test = (predict(module, x) for x in (images.x, images.x_test))
    return images._replace(y=y, y_test=y_test)


def _check(folder: Path, name: str, x: np.ndarray) -> None:
    """Raise unless the module and the file compute the same, to a hundredth of each spread."""
    from_file, from_module = load(folder, name).predict(x), predict(module_of(folder, name), x)
    if np.allclose(from_file.sum(-1), 1):
        from_module = torch.from_numpy(from_module).softmax(-1).numpy()
    error = np.max(abs(from_file - from_module) / from_module.std(0))
    if not error < 0.01:
        raise RuntimeError(f"{name}: the file and the module differ by {error:.2g} of a spread")


def make(cache: Path, name: str, sources: Sources) -> None:
    """Train or fetch a network. Its arrays reach the cache last, and so mark it as complete."""

    def source(field: str) -> Path:
        if (path := getattr(sources, field)) is None:
            raise FileNotFoundError(f"{name} is not in {cache}, and making it needs --{field}")
        return path

    torch.set_num_threads(1)
    torch.manual_seed(0)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as temporary:
        folder, n_many = Path(temporary), NETWORKS[name].n_many
        x, y, x_test, y_test = _write(path_of(folder, name), source)
        _check(folder, name, x_test[:256])
        np.savez(folder / f"{name}.npz", x=x[:n_many], y=y[:n_many], x_test=x_test, y_test=y_test)
        for path in sorted(folder.iterdir(), key=lambda path: path.suffix == ".npz"):
            path.replace(cache / path.name)
