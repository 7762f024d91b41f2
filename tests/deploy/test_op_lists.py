"""The manual's table of ops is made from the code: ``python -m tests.deploy.test_op_lists``."""

import re
from pathlib import Path

from slimnet._deploy.graphdef import write
from slimnet._deploy.graphdef.builders import BUILDERS
from slimnet._deploy.onnx.read.loading import FOLDS, TRANSLATIONS
from slimnet._deploy.onnx.write import encoding as onnx_writing
from slimnet._deploy.tflite.read import translation as tflite_reading
from slimnet._deploy.tflite.write import encoding as tflite_writing

PAGE = Path(__file__).parents[2] / "doc" / "importing.md"


def table():
    everywhere = tflite_writing.SUPPORTED
    rows = {
        "Read from `.onnx`": TRANSLATIONS.keys(),
        "Read from `.onnx`, on constants only": FOLDS.keys() - TRANSLATIONS.keys(),
        "Read from `.tflite`": tflite_reading.SUPPORTED,
        "Written to all three": everywhere,
        "Also written to `.onnx`": onnx_writing.SUPPORTED - everywhere,
        "Also written to `.pb`": write.SUPPORTED - everywhere,
        "Read from `.pb`, besides those of TensorFlow that are written": (
            {*BUILDERS, "Add", "Identity", "If", "PartitionedCall"} - write.SUPPORTED
        ),
    }
    lines = [f"| {title} | {', '.join(sorted(names))} |\n" for title, names in rows.items()]
    return "| Format | Ops |\n|---|---|\n" + "".join(lines)


def updated(text):
    return re.sub(r"\| Format \| Ops \|\n(\|.*\n)+", lambda _: table(), text)


def test_the_manual_lists_the_ops_of_the_code():
    assert table() in PAGE.read_text("utf-8")


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
