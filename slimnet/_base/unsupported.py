"""The parts of TensorFlow 1 and Slim that are left out on purpose, and what to say of them."""

from __future__ import annotations

_REASONS = {
    "3-D layers are not supported": """
        conv3d conv3d_transpose convolution3d convolution3d_transpose avg_pool3d max_pool3d""",
    "sparse tensors are not supported; use dense ones, with `gather` for look-ups": """
        sparse SparseTensor SparseTensorValue sparse_placeholder sparse_to_dense dense_to_sparse
        sparse_tensor_to_dense sparse_tensor_dense_matmul embedding_lookup_sparse""",
    "queues and input pipelines are not supported; feed arrays to placeholders": """
        data queue queues FIFOQueue PaddingFIFOQueue RandomShuffleQueue TFRecordReader
        QueueRunner batch shuffle_batch batch_join slice_input_producer string_input_producer
        add_queue_runner dataset dataset_data_provider parallel_reader prefetch_queue
        tfexample_decoder""",
    "half precision and complex numbers are not supported; use float32 or float64": """
        float16 half bfloat16 complex64 complex128""",
    "parameter servers are not supported; use distribute.MPIStrategy": """
        VariableDeviceChooser replica_device_setter ClusterSpec Server SyncReplicasOptimizer""",
    "loops within a graph are not supported; unroll them in Python": """
        while_loop map_fn scan foldl foldr TensorArray""",
    "its layers and functions are in slimnet.slim and slimnet.train": "contrib",
}


def no_attribute(module: str, name: str) -> AttributeError:
    """Return the error for a name that a public module lacks, with the reason if there is one."""
    reasons = [f": {reason}" for reason, names in _REASONS.items() if name in names.split()]
    return AttributeError(f"module {module!r} has no attribute {name!r}{''.join(reasons)}")


def refuse_given(caller: str, reason: str, **arguments: object) -> None:
    """Raise ValueError for the first of some arguments that is not None."""
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{caller}: `{name}` is not supported; {reason}")
