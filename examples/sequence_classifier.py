"""Train an LSTM that reads digits a row at a time, shrink it, and run it in LiteRT.

Run ``python examples/sequence_classifier.py [net.tflite]``, with ``ai-edge-litert`` installed, or
add ``--without-litert`` to use slimnet's own interpreter.
"""

import argparse
import os

import numpy as np

import slimnet as sn


def network(rows):
    cell = sn.nn.rnn_cell.LSTMCell(64, name="lstm")
    steps, _ = sn.nn.dynamic_rnn(cell, rows, dtype=sn.float32)
    return sn.slim.fully_connected(steps[:, -1], 10, activation_fn=None, scope="logits")


def classify(interpreter, sequences):
    interpreter.allocate_tensors()
    (rows,), (logits,) = interpreter.get_input_details(), interpreter.get_output_details()
    for sequence in sequences:
        interpreter.set_tensor(rows["index"], sequence[None])
        interpreter.invoke()
        yield interpreter.get_tensor(logits["index"])[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", default="digits.tflite")
    parser.add_argument("--without-litert", action="store_true")
    arguments = parser.parse_args()
    if arguments.without_litert:
        from slimnet.lite import Interpreter
    else:
        from ai_edge_litert.interpreter import Interpreter

    (x, y), (x_test, y_test) = sn.datasets.digits()
    x, x_test = x[..., 0], x_test[..., 0]
    model = sn.Model(network, input_shape=(8, 8), seed=0)
    model.fit(x, y, epochs=30)
    small = model.shrink(x, y, sn.Budget(flops=0.3), epochs=30)
    for each in (model, small):
        print(f"{each.widths}: accuracy {each.evaluate(x_test, y_test)['accuracy']:.3f}")

    small.export(arguments.path)
    logits = np.array(list(classify(Interpreter(model_path=arguments.path), x_test)))
    print(
        f"{arguments.path}, {os.path.getsize(arguments.path):,} bytes: "
        f"accuracy {np.mean(logits.argmax(1) == y_test):.3f}, "
        f"within {np.abs(logits - small.predict(x_test)).max():.0e} of predict"
    )


if __name__ == "__main__":
    main()
