"""The limits that readers of files and builders of graphs share."""

MAX_RANK = 32
"""The most axes of a tensor."""

MAX_NESTING = 64
"""How deep lists, dicts and subgraphs may lie within one another."""

MAX_MESSAGE_BYTES = 2**31 - 1
"""The most that a protocol buffer or a FlatBuffer can hold."""
