"""slimnet, in the form that the peers have."""

import slimnet as sn
from benchmarks import graphs
from benchmarks.peers import runtimes


def train(network, threads):
    return graphs.loss_of(graphs.training_step(network, threads))


def infer(network, threads):
    session, logits, feeds = graphs.prediction(network, threads)
    return lambda: session.run(logits, feeds)


def infer_in_int8(network, threads):
    """It runs the file that LiteRT runs."""
    content = runtimes.file_from("for_tensorflow", "quantized", network)
    interpreter = sn.lite.Interpreter(model_content=content, num_threads=threads)
    return runtimes.interpreting(interpreter, network)
