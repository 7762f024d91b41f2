"""Public names, arguments and flags are kept for good: ``names.txt`` pins each one.

`make pin-names` adds new ones. A line is a name, then its arguments if it takes any: ``=`` marks
one that has a default, and ``/`` and ``*`` are as in Python.
"""

import argparse
import dataclasses
import importlib
import inspect
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

import slimnet as sn
from slimnet._formats.checkpoint import CheckpointReader

PINS = Path(__file__).with_name("names.txt")
PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__"}


def arguments_of(function):
    try:
        signature = inspect.signature(function)
    except ValueError:
        return None
    bare = [
        x.replace(annotation=x.empty, default=x.empty if x.default is x.empty else 0)
        for x in signature.parameters.values()
        if x.name not in ("self", "cls") and not (x.name[0] == "_" and x.default is not x.empty)
    ]
    return str(inspect.Signature(bare))[1:-1].replace("=0", "=").replace(",", "").split()


def members(name, kind):
    """Yield what slimnet's own classes give to a class."""
    own = [base for base in kind.__mro__ if str(base.__module__).startswith("slimnet")]
    # scikit-learn adds methods of its own to each subclass.
    keys = {key for base in own for key in vars(base) if not key.endswith("_request")}
    keys |= {x.name for x in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for key in keys:
        if key[0] != "_" or key in PROTOCOLS:
            value = getattr(kind, key, None)
            is_method = inspect.isroutine(value) and callable(value)
            yield f"{name}.{key}", arguments_of(value) if is_method else None


def public_modules():
    root = Path(sn.__file__).parent
    for path in root.rglob("*.py"):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        if "._" not in (name := name.removesuffix(".__init__")):
            yield name


def commands():
    """Yield each command with its positional arguments, and each flag."""
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True) as parse,
        pytest.raises(SystemExit),
    ):
        parse.side_effect = SystemExit
        runpy.run_module("slimnet", run_name="__main__")
    waiting = [("command", parse.call_args.args[0])]
    while waiting:
        name, parser = waiting.pop()
        positional = []
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                waiting += [(f"{name}.{key}", inner) for key, inner in action.choices.items()]
            elif not action.option_strings:
                positional.append(action.dest + "=" * (not action.required))
            for flag in action.option_strings:
                yield f"{name}.{flag}", None
                yield from ((f"{name}.{flag}.{choice}", None) for choice in action.choices or ())
        yield name, positional


def present_names():
    """Return the arguments of every name, and the modules whose optional library is missing."""
    names, absent = dict(commands()), []
    for module_name in public_modules():
        try:
            module = importlib.import_module(module_name)
            values = {key: getattr(module, key) for key in module.__all__}
        except ImportError:
            absent.append(module_name)
            continue
        for key, value in values.items():
            name = f"{module_name}.{key}"
            names[name] = arguments_of(value) if callable(value) else None
            names.update(members(name, value) if inspect.isclass(value) else ())
    # Users meet these as results only.
    model = sn.Model(lambda x: sn.slim.stack(x, sn.slim.fully_connected, [2, 2], scope="a"), (1,))
    report = model.prune({"a/a_1": [0]}).report
    names.update(members("result.report", type(report)))
    names.update(members("result.cost", type(model.cost)))
    names.update(members("result.reader", CheckpointReader))
    return names, tuple(absent)


def pinned_names():
    lines = (line.partition("(") for line in PINS.read_text().splitlines())
    return {name: rest[:-1].split() if bracket else None for name, bracket, rest in lines}


def line_of(name, arguments):
    return name if arguments is None else f"{name}({' '.join(arguments)})"


def still_fits(old, new):
    """Tell whether every call that fitted the old arguments means the same with the new ones."""
    if old is None or new is None:
        return old is None

    def by_position(words):
        end = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
        return [word.rstrip("=") for word in words[:end] if word != "/"], words[end : end + 1]

    (before, rest), (after, _) = by_position(old), by_position(new)
    is_open_ended = any(word != "*" and not word.startswith("**") for word in rest)
    return (
        before == (after if is_open_ended else after[: len(before)])
        and all(word in new or f"{word}=" in new for word in old if word not in ("*", "/"))
        and all(word in old or word[-1] == "=" or word[0] == "*" for word in new)
    )


def broken(pinned, present, absent):
    return [
        f"{line_of(name, old)} is now {line_of(name, present[name]) if name in present else 'gone'}"
        for name, old in pinned.items()
        if not name.startswith(absent) and not (name in present and still_fits(old, present[name]))
    ]


@pytest.fixture(scope="module")
def present():
    return present_names()


def test_no_pinned_name_or_argument_is_removed_renamed_or_reordered(present):
    assert broken(pinned_names(), *present) == []


def test_every_public_name_and_argument_is_pinned(present):
    lines = {line_of(*item) for item in present[0].items()}
    new = sorted(lines - set(PINS.read_text().splitlines()))
    assert new == [], "if these are to be kept for good, run `make pin-names`"


@pytest.mark.parametrize(
    ("old", "new", "fits"),
    [
        ("a b=", "a b= c= * d=", True),
        ("a * b c=", "a= b= * c=", True),
        ("a", "a **more", True),
        ("a b=", "a", False),
        ("a b=", "a c=", False),
        ("a b=", "a b", False),
        ("a b=", "a * b=", False),
        ("a b= c=", "a c= b=", False),
        ("a", "a * b", False),
        ("a", "a /", False),
        ("a *rest", "a b= *rest", False),
        ("a **more", "a", False),
    ],
)
def test_only_a_change_that_spares_every_old_call_fits(old, new, fits):
    assert still_fits(old.split(), new.split()) == fits


if __name__ == "__main__":
    pins, (names, missing) = pinned_names(), present_names()
    if breaks := broken(pins, names, missing):
        sys.exit("\n".join(["these changes would break programs:", *breaks]))
    PINS.write_text("".join(line_of(*item) + "\n" for item in sorted((pins | names).items())))
