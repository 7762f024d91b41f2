"""NumPy's functions on tensors. Importing the package registers them."""

from slimnet._ops.dispatch import indexing, layout, products, reducing, ufuncs  # noqa: F401
