"""Writes the page that lists each format's ops, from the readers' and the writers' own tables."""

from collections.abc import Iterator

from slimnet._deploy.graphdef import write as graph_def_writing
from slimnet._deploy.graphdef.builders import BUILDERS
from slimnet._deploy.onnx.read.loading import FOLDS, TRANSLATIONS
from slimnet._deploy.onnx.write import encoding as onnx_writing
from slimnet._deploy.tflite.read import translation as tflite_reading
from slimnet._deploy.tflite.write import encoding as tflite_writing


def lines() -> Iterator[str]:
    everywhere = tflite_writing.SUPPORTED
    sections = {
        "Read from ONNX": TRANSLATIONS.keys(),
        "Read from ONNX, on constants only": FOLDS.keys() - TRANSLATIONS.keys(),
        "Read from TensorFlow Lite": tflite_reading.SUPPORTED,
        "Written to every format": everywhere,
        "Also written to ONNX": onnx_writing.SUPPORTED - everywhere,
        "Also written to a frozen graph": graph_def_writing.SUPPORTED - everywhere,
        "Read from a frozen graph, besides those of TensorFlow that are written": (
            {*BUILDERS, "Add", "Identity", "If", "PartitionedCall"} - graph_def_writing.SUPPORTED
        ),
    }
    yield "Ops of each format\n==================\n"
    yield "What is written goes by slimnet's op types, which are TensorFlow's but for a few."
    yield "ONNX defines no Erfc, but tf2onnx writes it for Keras's GELU.\n"
    for title, names in sections.items():
        yield f"{title}\n{'-' * len(title)}\n\n{', '.join(sorted(names))}\n"
