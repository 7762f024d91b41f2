"""An argument takes effect or raises, unless the manual lists it as one that is ignored."""

import ast
import importlib
import inspect
import re
import textwrap
from pathlib import Path

from tests.released.test_names import public_modules

PAGE = Path(__file__).parent.parent / "doc" / "tensorflow1.md"
# Their interfaces are not TensorFlow's, and their overridable methods get more than some need.
OTHER_MODULES = ("slimnet.morph", "slimnet.sklearn")


def public_functions():
    for name in public_modules():
        if not name.startswith(OTHER_MODULES):
            module = importlib.import_module(name)
            for value in (getattr(module, key) for key in module.__all__):
                methods = vars(value).items() if inspect.isclass(value) else ()
                yield from (
                    x for key, x in methods if key[0] != "_" or key in ("__init__", "__call__")
                )
                yield value


def unread_arguments(function):
    """Return the arguments that a function never mentions, unless it is there to be overridden."""
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    body = tree.body[ast.get_docstring(tree) is not None :]
    if not body or isinstance(body[0], ast.Raise):
        return set()
    read = {node.id for line in body for node in ast.walk(line) if isinstance(node, ast.Name)}
    given = {x.arg for x in (*tree.args.args, *tree.args.kwonlyargs)}
    return given - read - {"self", "cls", "_"}


def test_the_manual_lists_every_argument_that_is_never_read():
    section = (
        PAGE.read_text("utf-8").partition("## Hints that are ignored")[2].partition("\n## ")[0]
    )
    patterns = [word.replace("*", ".*") for word in re.findall(r"`([\w*]+)`", section)]
    functions = {inspect.unwrap(x) for x in public_functions() if inspect.isfunction(x)}
    unread = {
        (function.__qualname__, argument)
        for function in functions
        if function.__code__.co_filename.endswith(".py") and "slimnet" in function.__module__
        for argument in unread_arguments(function)
    }
    assert ("gradients", "gate_gradients") in unread
    assert sorted(x for x in unread if not re.fullmatch("|".join(patterns), x[1])) == []
