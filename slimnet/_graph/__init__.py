"""The dataflow graph, the definition of an op, and automatic differentiation."""
