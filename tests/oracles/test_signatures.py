"""The arguments of every name that we share with TensorFlow and TF-Slim."""

import importlib
import inspect
from functools import reduce

import pytest

from slimnet._training.train_op import DEFAULT
from tests.oracles.twins import tf, tf_slim
from tests.released.test_names import public_modules

OWN_MODULES = {"datasets", "debug", "morph", "sklearn"}
EXEMPT = {
    "only the library makes these": """
        DType Operation Tensor distribute.ReplicaContext distribute.Strategy""",
    "it takes arrays, and has only its name in common with `tf.function`": "function",
    "subclasses define these, and the library calls them by position": "build call",
}
# Our users' calls give these arguments by position, so TensorFlow's must come later or by name.
# Each is the first whose place differs.
DISPLACED = {
    "Graph.as_graph_def": "from_version",
    "Graph.device": "device_name_or_function",
    "VariableScope": "caching_device",
    "device": "device_name_or_function",
    "nn.silu": "beta",
    "nn.swish": "beta",
    "strided_slice": "var",
    "train.NewCheckpointReader": "filepattern",
}
# TensorFlow gives these a default of None, and then refuses that.
REALLY_REQUIRED = {"labels", "logits"}
# Defaults that mean the same, as (ours, theirs).
EQUIVALENT = [(None, [1, 1, 1, 1])]


def shared():
    """Yield the name of each function, class and method that both have, and the two objects."""
    for module_name in sorted(public_modules()):
        path = module_name.split(".")[1:]
        if OWN_MODULES.intersection(path):
            continue
        ours = importlib.import_module(module_name)
        theirs = reduce(getattr, *((path[1:], tf_slim) if path[:1] == ["slim"] else (path, tf)))
        for key in ours.__all__:
            name, own, other = (
                ".".join([*path, key]),
                getattr(ours, key),
                getattr(theirs, key, None),
            )
            if not (callable(own) and callable(other)):
                continue
            # `tf.Variable` is called through its metaclass, with the constructor's arguments.
            yield name, own, other.__init__ if other is tf.Variable else other
            for member, method in inspect.getmembers(own, inspect.isroutine):
                is_public = member[0] != "_" or member == "__call__"
                is_ours = (
                    str(getattr(method, "__module__", "")).startswith("slimnet")
                    if inspect.isclass(own)
                    else False
                )
                if is_public and is_ours and callable(getattr(other, member, None)):
                    yield f"{name}.{member}", method, getattr(other, member)


def parameters(function):
    """Return the arguments that have names, or None for a function that does not tell."""
    try:
        found = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    named = [x for x in found if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    return {x.name: x for x in named if x.name not in ("self", "cls")}


def same_default(ours, theirs):
    if ours is DEFAULT:
        # Slim's marker for "the default" is a zero.
        return theirs == 0
    if isinstance(theirs, bool | int | float | str | list | tuple | None):
        return ours == theirs or (ours, theirs) in EQUIVALENT
    # A type, a function or a member of an enumeration has one name in both.
    names = [getattr(x, "name", getattr(x, "__name__", None)) for x in (ours, theirs)]
    return ours is None or None in names or names[0] == names[1]


def differences(name, own, other):
    ours, theirs = parameters(own), parameters(other)
    for key, wanted in (theirs or {}).items():
        if key not in ours:
            yield f"{name} lacks {key}"
        elif wanted.default is wanted.empty:
            continue
        elif ours[key].default is wanted.empty:
            if not (key in REALLY_REQUIRED and wanted.default is None):
                yield f"{name} needs {key}"
        elif not same_default(ours[key].default, wanted.default):
            yield f"{name} has {key}={ours[key].default!r} for {wanted.default!r}"
    ordered = [
        [k for k, x in (side or {}).items() if x.kind != x.KEYWORD_ONLY] for side in (ours, theirs)
    ]
    places = (key for at, key in enumerate(ordered[1]) if ordered[0][at : at + 1] != [key])
    if (first := next(places, None)) != DISPLACED.get(name):
        yield f"{name} has {first or DISPLACED[name]} in another place than expected"


def test_every_shared_name_has_tensorflows_arguments_in_their_order_and_with_their_defaults():
    exempt = " ".join(EXEMPT.values()).split()
    pairs = [
        x for x in shared() if not {x[0], x[0].partition("rnn_cell.")[2].split(".")[-1]} & {*exempt}
    ]
    assert len(pairs) > 800
    assert [line for pair in pairs for line in differences(*pair)] == []


@pytest.mark.parametrize(
    "wrong",
    [
        lambda a, b=1: 0,
        lambda a, c=None, b=1: 0,
        lambda a, b=2, c=None: 0,
        lambda a, b, c=None: 0,
        lambda a, b=1, *, c=None: 0,
        lambda a, b=1, **options: 0,
    ],
)
def test_the_comparison_finds_each_kind_of_difference(wrong):
    def right(a, b=1, c=None):
        return 0

    assert list(differences("f", wrong, right)) and not list(differences("f", right, right))
