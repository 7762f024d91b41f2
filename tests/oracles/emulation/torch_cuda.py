"""Lets PyTorch's side of the GPU benchmark run on the CPU, with a graph that replays its ops."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class _Graph(TorchDispatchMode):
    """Records ops with the very tensors that they read and wrote, as a CUDA graph does."""

    def __init__(self):
        super().__init__()
        self._calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        # The tensors' memory as it is laid out now: a later op may transpose one in place.
        fixed = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, result))
        if not op.is_view and torch.Tag.inplace_view not in op.tags:
            self._calls.append((op, kwargs or {}, *fixed))
        return result

    def replay(self):
        for op, options, arguments, kept in self._calls:
            results = tree_leaves(op(*arguments, **options))
            for old, new in zip(tree_leaves(kept), results, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@contextmanager
def emulated_torch():
    """Make the CPU answer to the calls of ``benchmarks/peers/for_gpu.py`` within a block."""
    stand_ins = {
        torch.Tensor: {"cuda": torch.Tensor.clone, "pin_memory": torch.Tensor.clone},
        torch.nn.Module: {"cuda": lambda module: module},
        torch.cuda: {
            "is_available": lambda: True,
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda: None,
            "Stream": object,
            "stream": nullcontext,
            "CUDAGraph": _Graph,
            "graph": lambda graph: graph,
        },
    }
    with ExitStack() as patches:
        for owner, names in stand_ins.items():
            patches.enter_context(mock.patch.multiple(owner, **names))
        yield
