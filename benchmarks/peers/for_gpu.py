"""A training step on an NVIDIA GPU: slimnet's, and PyTorch's, eager and as a CUDA graph.

Each step takes its batch from the host and returns the loss. All multiply in plain float32.
"""

from benchmarks import graphs, networks

WARM_UP_STEPS = 3


def train(network, threads):
    return graphs.loss_of(graphs.training_step(network, threads, device="/gpu:0"))


def train_in_torch(network, threads, captured=False):
    import torch

    from benchmarks.peers.for_torch import build

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    module = build(network, threads).cuda()
    weights = list(module.parameters())
    descent = torch.optim.SGD(weights, networks.LEARNING_RATE, networks.MOMENTUM, fused=True)
    on_host = [torch.from_numpy(array).pin_memory() for array in network.batch()]
    x, y = (array.cuda() for array in on_host)

    def learn():
        descent.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(x), y)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, networks.CLIP_NORM, foreach=True)
        descent.step()
        return loss.detach()

    run = _as_graph(torch, learn) if captured else learn

    def step():
        x.copy_(on_host[0], non_blocking=True)
        y.copy_(on_host[1], non_blocking=True)
        return float(run())

    return step


def _as_graph(torch, learn):
    # PyTorch asks for a warm-up on a side stream before a capture.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP_STEPS):
            learn()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = learn()

    # The graph holds only addresses, so the weights must be kept alive.
    def replay(kept=learn):
        graph.replay()
        return loss

    return replay


def train_in_torch_graph(network, threads):
    return train_in_torch(network, threads, captured=True)
