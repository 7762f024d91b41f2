"""Puts the bodies of a GraphDef's functions in place of the nodes that call them."""

from __future__ import annotations

from functools import cache
from types import SimpleNamespace
from typing import Any

from slimnet._deploy.graphdef.nodes import become, node_name
from slimnet._deploy.importing.limits import MAX_UNROLLED
from slimnet._formats.graph_messages import read_tensor
from slimnet._formats.protobuf import decoding, message_classes

_MESSAGES = {
    "Named": "string name = 1",
    "Attribute": "Named function = 10",
    "Signature": "string name = 1; repeated Named inputs = 2; repeated Named outputs = 3",
    "Function": "Signature signature = 1; repeated bytes nodes = 3; map string results = 4",
    "Library": "repeated Function functions = 1",
    "Graph": "Library library = 2",
}
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf")
_PASSING_ON = ("Identity", "PlaceholderWithDefault", "Squeeze")


@cache
def _messages() -> SimpleNamespace:
    return message_classes("slimnet.functions", _MESSAGES)


def _flag(reference: str, nodes: dict[str, Any]) -> bool | None:
    """Return a condition that is constant, or that has a default, such as ``is_training``."""
    for _ in nodes:
        node = nodes[node_name(reference)]
        if node.op == "Const":
            return bool(read_tensor(node.attr["value"].tensor).item())
        if node.op not in _PASSING_ON:
            break
        reference = node.input[0]
    return None


class _Inlining:
    def __init__(self, graph_def: Any, data: bytes) -> None:
        self.graph_def, self.nodes = graph_def, {node.name: node for node in graph_def.node}
        library = _messages().Graph.FromString(data).library
        self.functions = {function.signature.name: function for function in library.functions}
        self.further_outputs: dict[str, str] = {}
        self.n_left = MAX_UNROLLED

    def add(self, name: str, content: bytes = b"") -> Any:
        self.n_left -= 1 + len(content) // 2**14
        if self.n_left < 0 or len(name) > 2000:
            raise ValueError(f"its functions come to more than {MAX_UNROLLED:,} nodes")
        node = self.nodes[name] = self.graph_def.node.add()
        node.ParseFromString(content)
        node.name = name
        return node

    def body(self, call: Any, attr: str, arguments: list[str]) -> list[str]:
        """Add a function's nodes, and return its results."""
        name = _messages().Attribute.FromString(call.attr[attr].SerializeToString()).function.name
        signature, prefix = self.functions[name].signature, f"{call.name}/{attr}/"
        given = dict(zip((item.name for item in signature.inputs), arguments, strict=True))

        def outside(reference: str) -> str:
            # Within a function, a tensor is an argument or ``node:output:index``.
            node, *rest = reference.split(":")
            return given[node] if not rest else f"{prefix}{node}:{rest[-1] if rest[1:] else 0}"

        for content in self.functions[name].nodes:
            node = self.add(prefix + _messages().Named.FromString(content).name, content)
            node.input[:] = [outside(text) for text in node.input if not text.startswith("^")]
        return [outside(self.functions[name].results[item.name]) for item in signature.outputs]

    def expand(self, node: Any) -> None:
        inputs = [text for text in node.input if not text.startswith("^")]
        if node.op == "IdentityN":
            results = inputs
        elif node.op in _CALLS:
            results = self.body(node, "f", inputs)
        elif node.op in _BRANCHES and (flag := _flag(inputs[0], self.nodes)) is not None:
            results = self.body(node, "then_branch" if flag else "else_branch", inputs[1:])
        else:
            return
        become(node, "Identity" if results else "NoOp")
        node.input.extend(results[:1])
        for index, result in enumerate(results[1:], 1):
            self.further_outputs[f"{node.name}:{index}"] = result


def inline_calls(graph_def: Any, data: bytes) -> None:
    """Replace calls, and branches on a flag that is known. `data` is the bytes of the file."""
    if not any(node.op in (*_CALLS, *_BRANCHES, "IdentityN") for node in graph_def.node):
        return
    with decoding("its library of functions is damaged"):
        inlining, index = _Inlining(graph_def, data), 0
        while index < len(graph_def.node):
            inlining.expand(graph_def.node[index])
            index += 1
    further = inlining.further_outputs
    for node in graph_def.node:
        for place, text in enumerate(node.input):
            for _ in further:
                if text not in further:
                    break
                text = node.input[place] = further[text]
