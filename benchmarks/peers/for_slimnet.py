"""slimnet, in the form that the peers have."""

from benchmarks import graphs


def train(network, threads):
    return graphs.loss_of(graphs.training_step(network, threads))


def infer(network, threads):
    session, logits, feeds = graphs.prediction(network, threads)
    return lambda: session.run(logits, feeds)
