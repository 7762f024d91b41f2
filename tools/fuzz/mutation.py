"""Changes one field of a file and leaves it well formed, which random bytes seldom do.

A reader gives a file as a tree of dicts and lists, and makes a file of such a tree.
"""

import copy
import math
import struct
from collections import defaultdict

_INTEGERS = [0, 1, 2, 3, 4, 5, 7, 8, 9, 33, 65, 255, 1000, 2**16, 2**20, 2**24, 2**30, 2**31 - 1]
_INTEGERS += [-1, -2, -3, -5, -(2**31), 2**31, 2**32, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 1.0, 2.0, 1e-30, 1e6, 3e38, math.inf, math.nan]
_STRANGERS = [None, True, -1, 1.5, math.inf, "", "x", [], [[]], {}, {"x": 1}]


def tree_of(message):
    """Return a protocol buffer as a tree, with the numbers and lists that it leaves out."""
    tree, present = {}, {field for field, _ in message.ListFields()}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if hasattr(value, "items"):
            tree[field.name] = {key: tree_of(value[key]) for key in sorted(value)}
        elif hasattr(value, "extend"):
            tree[field.name] = [tree_of(item) if field.message_type else item for item in value]
        elif field in present or not field.has_presence:
            tree[field.name] = tree_of(value) if field.message_type else value
    return tree


def _places(tree):
    """Yield each container and key, and the name of the field that the value belongs to."""
    stack = [(tree, "")]
    while stack:
        parent, outer = stack.pop()
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            name = key if isinstance(parent, dict) else outer + "[]"
            yield parent, key, name
            if isinstance(value, dict | list):
                stack.append((value, name))


def _integer(old, rng):
    return rng.choice(
        [old + 1, old - 1, 2 * old, -old, rng.randrange(9), *rng.sample(_INTEGERS, 4)]
    )


def _changed_bytes(old, rng):
    """Change one of the integers that the bytes may be, or their number."""
    size = rng.choice([4, 8]) if len(old) % 8 == 0 else 4
    if len(old) < size or rng.random() < 0.1:
        return rng.choice([old[:-size], old + old[-size:], b""])
    at = rng.randrange(len(old) // size) * size
    number = _integer(int.from_bytes(old[at : at + size], "little", signed=True), rng)
    return old[:at] + (number % 256**size).to_bytes(size, "little") + old[at + size :]


class Mutator:
    """Takes new values from the same field of the same file, or of the examples."""

    def __init__(self, reader, examples):
        self._reader, self._seen = reader, defaultdict(list)
        for tree in filter(None, map(self._parsed, examples)):
            for parent, key, name in _places(tree):
                self._seen[name].append(parent[key])

    def _parsed(self, data):
        try:
            tree = self._reader.to_tree(data)
        except Exception:
            return None
        return tree if isinstance(tree, dict) else None

    def mutated(self, data, rng):
        """Return a changed file, or None to leave this turn to the fuzzer's own mutations."""
        tree = self._parsed(data) if rng.random() < 0.8 else None
        if not tree:
            return None
        # Choosing the field first keeps the many dimensions from crowding out the few strides.
        fields = defaultdict(list)
        for parent, key, name in _places(tree):
            fields[name].append((parent, key))
        weights = [math.sqrt(sum(bool(a[b]) + 0.1 for a, b in at)) for at in fields.values()]
        for name in rng.choices(list(fields), weights, k=rng.choice([1, 1, 2, 3])):
            parent, key = rng.choice(fields[name])
            others = [a[b] for a, b in fields[name]]
            others = rng.choice([others, self._seen[name] or others])
            parent[key] = self._changed(parent[key], copy.deepcopy(rng.choice(others)), rng)
        try:
            return self._reader.from_tree(tree)
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError, struct.error):
            return None

    def _changed(self, old, other, rng):
        if self._reader.is_untyped and rng.random() < 0.1:
            return copy.deepcopy(rng.choice(_STRANGERS))
        if rng.random() < 0.2:
            return other
        if isinstance(old, bool):
            return not old
        if isinstance(old, int):
            return _integer(old, rng)
        if isinstance(old, float):
            return rng.choice(_FLOATS)
        if isinstance(old, bytes):
            return other if old.isalpha() else _changed_bytes(old, rng)
        if isinstance(old, str):
            return rng.choice([other] * 6 + ["", f"{old}:1", f"^{old}", f"{old}/", f"{old}\0"])
        if isinstance(old, list) and isinstance(other, list):
            at, extra = rng.randrange(len(old) + 1), copy.deepcopy(old + other or [1])
            inserted = [*old[:at], rng.choice(extra), *old[at:]]
            return rng.choice([inserted, inserted, old[:at] + old[at + 1 :], old[:-1], old[::-1]])
        if isinstance(old, dict) and isinstance(other, dict) and old:
            dropped = rng.choice(list(old))
            return rng.choice([other | old, {k: v for k, v in old.items() if k != dropped}])
        return other
