"""The commands, their options and their help."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Callable
from typing import Any, NoReturn

_DATA = "a .csv, .npz or .npy file, or a folder of images"
_MODEL = "a .slimnet, .onnx, .tflite or .pb file"


class _Parser(argparse.ArgumentParser):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        options |= {"allow_abbrev": False, "formatter_class": argparse.RawDescriptionHelpFormatter}
        super().__init__(*arguments, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"slimnet: error: {' '.join(message.split())}; see `{self.prog} --help`\n")


def _checked(convert: Callable[[str], Any], is_valid: Callable[[Any], bool], what: str) -> Any:
    def parse(text: str) -> Any:
        try:
            if is_valid(value := convert(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {what}, not {text!r}")

    return parse


def _number_or_path(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


_count = _checked(int, lambda value: value > 0, "a whole number above 0")
_seed = _checked(int, lambda value: value >= 0, "a whole number, 0 or more")
_positive = _checked(float, lambda value: 0 < value < math.inf, "a number above 0")
_share = _checked(float, lambda value: 0 < value <= 1, "a fraction above 0 and up to 1")
_sizes = _checked(
    lambda text: tuple(map(int, text.split(","))), lambda sizes: min(sizes) > 0, "sizes like 64,32"
)
_validation = _checked(
    _number_or_path, lambda value: isinstance(value, str) or 0 <= value < 1,
    "a file, or a fraction below 1",
)  # fmt: skip
_named_sizes = _checked(
    lambda text: (text.rpartition("=")[0], _sizes(text.rpartition("=")[2])), bool, "sizes"
)
_image_size = _checked(_sizes, lambda sizes: len(sizes) <= 2, "a size like 64 or 48,64")
_pixels = _checked(
    lambda text: text if text == "imagenet" else tuple(map(float, text.split(","))),
    lambda value: value == "imagenet" or (len(value) == 2 and all(map(math.isfinite, value))),
    "two numbers like 0,255, or `imagenet`",
)
_class_weight = _checked(
    lambda text: (
        text if text == "balanced" else (text[: text.rindex("=")], float(text.split("=")[-1]))
    ),
    lambda value: value == "balanced" or 0 <= value[1] < math.inf,
    "`balanced`, or a label and its weight like pear=5",
)
_delimiter = _checked(
    lambda text: "\t" if text in ("tab", r"\t") else text, lambda text: len(text) == 1,
    "one character, or `tab`",
)  # fmt: skip


def _add_repeated(group: Any, flag: str, metavar: str, purpose: str, convert: Any = str) -> None:
    group.add_argument(
        flag, metavar=metavar, type=convert, action="append", default=[], help=purpose
    )


def _add_model(parser: _Parser, **options: Any) -> None:
    parser.add_argument("model", metavar="NET", help=_MODEL, **options)
    group = parser.add_argument_group("another runtime's file; each may be repeated")
    _add_repeated(group, "--input-tensor", "NAME", "where the model begins")
    _add_repeated(group, "--output-tensor", "NAME", "where it ends")
    purpose = "of one example, if the file is silent"
    _add_repeated(group, "--input-shape", "[NAME=]N,N", purpose, _named_sizes)


def _add_data(parser: _Parser, has_model: bool = True) -> Any:
    parser.add_argument("data", metavar="DATA", help=_DATA)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="default: cpu")
    add = parser.add_argument_group("a folder of images").add_argument
    add("--image-size", metavar="N[,N]", type=_image_size, help="default: by the model or images")
    if has_model:
        purpose = "black and white as the model takes them, or `imagenet`"
        add("--pixels", metavar="LOW,HIGH", type=_pixels, help=purpose)
    group = parser.add_argument_group("a CSV file")
    _add_repeated(group, "--ignore", "COLUMN", "a column that is no input; may be repeated")
    add = group.add_argument
    add("--encoding", metavar="NAME", default="utf-8", help="such as cp1252; default: utf-8")
    add("--delimiter", metavar="CHAR", type=_delimiter, help="default: found among , ; tab |")
    add("--decimal", metavar="MARK", choices=(".", ","), help="default: found from the numbers")
    add("--no-header", action="store_true", help="there is none: use column1, column2 ...")
    return group


def _add_targets(parser: _Parser) -> None:
    _add_repeated(
        parser, "--target", "NAME",
        "a table's column (may be repeated), an array of a .npz file (default: y), a .npy file, "
        "or one of a model's several outputs",
    )  # fmt: skip
    parser.add_argument(
        "--task", choices=("classify", "regress"),
        help="default: by the targets; `train` classifies text and whole numbers of up to 20 kinds",
    )  # fmt: skip


def _add_training(parser: _Parser, epochs: str = "by the data's size") -> None:
    parser.add_argument(
        "--output", "-o", metavar="NET.slimnet", required=True, help="where the model is saved"
    )
    _add_targets(parser)
    add = (group := parser.add_argument_group("training")).add_argument
    add("--epochs", metavar="N", type=_count, help=f"default: {epochs}")
    add(
        "--batch-size",
        metavar="N",
        type=_count,
        help="default: 64, or less for few examples",
    )
    add("--learning-rate", metavar="RATE", type=_positive, help="the schedule's peak")
    add("--weight-decay", metavar="X", type=_positive, default=0.0, help="as in AdamW")
    purpose = "`balanced`, or LABEL=WEIGHT, which may be repeated"
    _add_repeated(group, "--class-weight", "WEIGHT", purpose, _class_weight)
    add(
        "--validation", metavar="SHARE|FILE", type=_validation,
        help="examples to measure on and not to train on; 0 for none; default: the data's own "
        "test part, or else 0.1 of 100 examples or more",
    )  # fmt: skip
    add(
        "--patience", metavar="N", type=_count,
        help="stop after N epochs with no lower validation loss, and keep the best weights",
    )  # fmt: skip


def _add_train(parser: _Parser) -> None:
    table = _add_data(parser, has_model=False)
    _add_repeated(table, "--categorical", "COLUMN", "holds labels, not amounts; may be repeated")
    _add_training(parser)
    add = parser.add_argument_group("the network").add_argument
    add(
        "--network", metavar="KIND",
        help="mlp, cnn, cnn1d, lstm, or FILE.py:FUNCTION, which is run; default: by the "
        "examples' shape, and for series by a trial",
    )  # fmt: skip
    add("--widths", metavar="N,N", type=_sizes, help="of a stock network's layers")
    add(
        "--dtype",
        choices=("float32", "float64"),
        help="default: float32, if it keeps the data's digits",
    )
    add("--seed", metavar="N", type=_seed, default=0, help="default: 0")


def _add_shrink(parser: _Parser) -> None:
    _add_model(parser)
    add = parser.add_argument_group("the budget, of which every part holds").add_argument
    add("--flops", metavar="X", type=_positive, help="a fraction up to 1, or a count")
    add("--params", metavar="X", type=_positive, help="a fraction up to 1, or a count")
    add("--latency", metavar="X", type=_share, help="a fraction, measured on this machine")
    add(
        "--flash",
        metavar="X",
        type=_positive,
        help="a fraction, or the C file's bytes of constants",
    )
    add("--ram", metavar="X", type=_positive, help="a fraction, or the bytes of its arena")
    group = parser.add_argument_group("cutting")
    _add_repeated(group, "--keep", "SCOPE", "a layer to spare; may be repeated")
    add = group.add_argument
    add("--round-to", metavar="N", type=_count, help="make widths a multiple of N")
    add("--method", choices=("taylor", "morphnet"), default="taylor", help="default: taylor")
    add("--imitate", action="store_true", help="learn NET's own outputs; DATA needs no targets")
    add("--quantize", action="store_true", help="make the result int8; default: if NET is")
    _add_data(parser)
    _add_training(parser)


def _add_quantize(parser: _Parser) -> None:
    _add_model(parser)
    purpose = "keep to NET's own outputs; DATA needs no targets"
    parser.add_argument("--imitate", action="store_true", help=purpose)
    _add_data(parser)
    _add_training(parser, epochs="no training")


def _add_names_and_part(parser: _Parser) -> None:
    add = parser.add_argument
    add("--names", metavar="NET.slimnet", help="the model that NET was exported from")
    add("--part", choices=("train", "test"), help="of data that has both; default: test")


def _add_predict(parser: _Parser) -> None:
    _add_model(parser)
    table = _add_data(parser)
    _add_repeated(table, "--copy", "COLUMN", "a column to write beside the result; may be repeated")
    add = parser.add_argument
    add("--output", "-o", metavar="OUT", help="a .csv, .npy or .npz file; default: standard output")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--probabilities", action="store_true", help="write the probability of each class too")
    either("--raw", action="store_true", help="write the network's outputs as they are")
    _add_names_and_part(parser)


def _add_evaluate(parser: _Parser) -> None:
    _add_model(parser)
    _add_data(parser)
    _add_targets(parser)
    _add_names_and_part(parser)


def _add_export(parser: _Parser) -> None:
    _add_model(parser)
    parser.add_argument(
        "--output", "-o", metavar="OUT", required=True,
        help="its ending picks the format: .tflite, .onnx, .pb, .c or .slimnet",
    )  # fmt: skip
    parser.add_argument(
        "--ends", choices=("float", "int8"),
        help="of a quantized model's file; default: int8, but float for .onnx",
    )  # fmt: skip


def new_parser() -> argparse.ArgumentParser:
    """Return a parser whose result names a `command`, and the `module` that has that function."""
    parser = _Parser(
        "slimnet",
        description="Train a small neural network, shrink it to a compute budget, and ship it.",
        epilog="Start with `slimnet demo`. Each command has a --help of its own.",
    )
    version = f"slimnet {sys.modules['slimnet'].__version__}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, purpose: str, *examples: str) -> _Parser:
        lines = "".join(f"\n  slimnet {name} {example}".rstrip() for example in examples)
        description = f"{purpose[0].upper()}{purpose[1:]}.\n{lines}"
        one = commands.add_parser(name, help=purpose, description=description)
        one.add_argument("--json", action="store_true", help="print the result as one JSON object")
        one.set_defaults(module=module)
        return one

    command("demo", "demo", "train, shrink and export a CNN on 8x8 digits")
    _add_train(command(
        "train", "training", "train a network on a table, on images or on sequences",
        "plants.csv --target species --ignore id --output plants.slimnet",
        "photos/ --class-weight balanced --output photos.slimnet",
        "images.npy --target labels.npy --network mine.py:network --output images.slimnet",
    ))  # fmt: skip
    _add_shrink(command(
        "shrink", "training", "make a model smaller, and train it on",
        "plants.slimnet plants.csv --flops 0.25 --output small.slimnet",
    ))  # fmt: skip
    _add_quantize(command(
        "quantize", "training", "make a model compute in int8",
        "small.slimnet plants.csv --output tiny.slimnet",
        "net.onnx images.npy --imitate --epochs 2 --output tiny.slimnet",
    ))  # fmt: skip
    _add_predict(command(
        "predict", "predicting", "write a model's prediction for each example",
        "small.slimnet new.csv --copy id --output species.csv",
    ))  # fmt: skip
    _add_evaluate(command(
        "evaluate", "evaluating", "score a model on examples with targets, beside a constant guess",
        "small.slimnet plants.csv",
    ))  # fmt: skip
    _add_export(command(
        "export", "describing", "write a model as C, or for LiteRT, ONNX Runtime or TensorFlow",
        "small.slimnet --output small.onnx",
    ))  # fmt: skip
    info = command(
        "info", "describing", "show a model's layers and cost, or what this machine computes with",
        "small.slimnet", "",
    )  # fmt: skip
    _add_model(info, nargs="?")
    return parser
