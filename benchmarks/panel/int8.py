"""Quantizes the panel's networks, beside TensorFlow's converter and ONNX Runtime's quantizer.

    python -m benchmarks.panel.int8 CACHE

`benchmarks.panel` fills the cache. All are calibrated on the same 256 examples, which a seed draws,
and each runs in its own runtime. `trained` also has the many examples and their labels, for one
epoch. A cell has the score in percent, and the outputs' signal-to-noise ratio against the floats'.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import slimnet as sn
from benchmarks.panel.cases import NETWORKS, Case, case, load, path_of

N_CALIBRATION = 256


def quantize(model: sn.Model, given: Case, folder: Path) -> np.ndarray:
    return model.quantize(given.x[:N_CALIBRATION]).predict(given.x_test)


def trained(model: sn.Model, given: Case, folder: Path) -> np.ndarray:
    return model.quantize(given.x, given.y, epochs=1, verbose=0).predict(given.x_test)


def tensorflow(model: sn.Model, given: Case, folder: Path) -> np.ndarray:
    """The converter takes no other runtime's file, so it gets the network as a frozen graph."""
    import tensorflow.compat.v1 as tf
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model.export(path := folder / "net.pb")
    nodes = tf.GraphDef.FromString(path.read_bytes()).node
    (first,) = (node.name for node in nodes if node.op == "Placeholder")
    last = nodes[0].attr["_slimnet_output"].s.decode()
    shapes = {first: given.x[:1].shape}
    converter = tf.lite.TFLiteConverter.from_frozen_graph(str(path), [first], [last], shapes)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([x[None]] for x in given.x[:N_CALIBRATION])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    content, outputs = converter.convert(), []
    try:
        (runtime := Interpreter(model_content=content, num_threads=1)).allocate_tensors()
    except RuntimeError:
        # XNNPACK refuses some of the converter's scales.
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        runtime = Interpreter(model_content=content, experimental_op_resolver_type=plain)
        runtime.allocate_tensors()
    source, result = (
        x["index"] for x in runtime.get_input_details() + runtime.get_output_details()
    )
    for x in given.x_test:
        runtime.set_tensor(source, x[None])
        runtime.invoke()
        outputs.append(runtime.get_tensor(result))
    return np.concatenate(outputs)


def onnxruntime(model: sn.Model, given: Case, folder: Path) -> np.ndarray:
    """It runs with the setting that keeps its products from saturating."""
    from onnxruntime import InferenceSession, SessionOptions, quantization

    model.export(path := folder / "net.onnx")
    (name,), examples = model.inputs, given.x[:N_CALIBRATION]
    feeds = ({name: x} for x in np.array_split(examples, 16))
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(
        path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
    )
    settings = SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.add_session_config_entry("session.x64quantprecision", "1")
    runtime = InferenceSession(path, settings)
    return np.concatenate(
        [runtime.run(None, {name: x})[0] for x in np.array_split(given.x_test, 64)]
    )


Method = Callable[[sn.Model, Case, Path], np.ndarray]
METHODS: dict[str, Method] = {x.__name__: x for x in (quantize, trained, tensorflow, onnxruntime)}


def _cell(method: Method, model: sn.Model, cases: list[Case], floats: np.ndarray) -> str:
    percents, ratios = [], []
    for given in cases:
        with tempfile.TemporaryDirectory() as folder:
            try:
                outputs = method(model, given, Path(folder)).reshape(floats.shape)
            except Exception as error:
                logging.error("%s: %.300r", method.__name__, error)
                return "failed"
        percents.append(100 * given.scorer(given.y_test, outputs))
        ratios.append(10 * np.log10(floats.var(0).mean() / np.square(outputs - floats).mean()))
    spread = f" ± {np.std(percents, ddof=1):.2f}" if len(cases) > 1 else ""
    return f"{np.mean(percents):.2f}{spread}, {np.mean(ratios):.1f} dB"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cache", type=Path)
    for option, values in {"networks": NETWORKS, "methods": METHODS}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=values, default=list(values))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Network | floats |", " | ".join(arguments.methods), "|")
    print("|" + " --- |" * (2 + len(arguments.methods)))
    for name in arguments.networks:
        if not path_of(arguments.cache, name).with_suffix(".npz").exists():
            print(f"| {name} | no data |")
            continue
        model = load(arguments.cache, name)
        cases = [case(arguments.cache, name, "many", seed) for seed in arguments.seeds]
        floats = model.predict(cases[0].x_test)
        cells = [_cell(METHODS[method], model, cases, floats) for method in arguments.methods]
        score = 100 * cases[0].scorer(cases[0].y_test, floats)
        print(f"| {name} | {score:.2f} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
