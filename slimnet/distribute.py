"""Training on several replicas, in one process or on MPI."""

from slimnet._graph.replicas import ReplicaContext
from slimnet._training.replica_turns import PerReplica
from slimnet._training.strategies import (
    MirroredStrategy,
    MPIStrategy,
    ReduceOp,
    Strategy,
    get_replica_context,
    get_strategy,
    has_strategy,
    in_cross_replica_context,
)

__all__ = [
    "MPIStrategy",
    "MirroredStrategy",
    "PerReplica",
    "ReduceOp",
    "ReplicaContext",
    "Strategy",
    "get_replica_context",
    "get_strategy",
    "has_strategy",
    "in_cross_replica_context",
]
