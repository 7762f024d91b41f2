"""The limits of graphs and of the files that slimnet reads. The manual has them in one table.

Those that only other runtimes' files have are in `slimnet._deploy`.
"""

MAX_RANK = 64
"""The most axes of a tensor, which is NumPy's limit too."""

MAX_ELEMENTS = 2**48
"""The most elements of a tensor. No size, stride or count of bytes then leaves 64 bits."""

MAX_PARTS = 2**20
"""The most outputs of one op, and the most entries in a constant list of sizes or axes."""

MAX_WINDOW_EXCESS = 2**16
"""By how much a window's span, stride or padding may exceed twice the image."""

MAX_NESTING = 64
"""How deep lists, dicts and subgraphs may lie within one another."""

MAX_MESSAGE_BYTES = 2**31 - 1
"""The most that a protocol buffer or a FlatBuffer can hold."""

MAX_PADDED_ELEMENTS = 2**27
"""How many elements a GraphDef may add, in all, to constants that list several values."""

MAX_UNLISTED_PARTS = 2**16
"""How many more outputs than bytes a GraphDef may have."""

MAX_INDEX_BYTES = 2**28
"""The longest list of tensors: a checkpoint's index, or the header of a ``.slimnet`` file."""

MAX_STATE_BYTES = 2**24
"""The longest list of checkpoints."""

MAX_IDX_BYTES = 2**33
"""The most data in an IDX file, once it is unpacked."""
