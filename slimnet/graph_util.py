"""Freezing and trimming of GraphDefs."""

from slimnet._deploy.graphdef.graph_util import (
    convert_variables_to_constants,
    extract_sub_graph,
    optimize_for_inference,
    remove_training_nodes,
)
from slimnet._graph.graph_def import import_graph_def

__all__ = [
    "convert_variables_to_constants",
    "extract_sub_graph",
    "import_graph_def",
    "optimize_for_inference",
    "remove_training_nodes",
]
