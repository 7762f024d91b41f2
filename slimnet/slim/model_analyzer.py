"""The sizes of variables and tensors."""

from slimnet._layers.model_analyzer import analyze_ops, analyze_vars, tensor_description

__all__ = ["analyze_ops", "analyze_vars", "tensor_description"]
