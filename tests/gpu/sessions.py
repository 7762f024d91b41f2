"""What the tests on the GPU share."""

import gc
from contextlib import contextmanager

import slimnet as sn


def on_gpu(graph=None, n_multiprocessors=None, number=0):
    """Return a session on the GPU, whatever its graph asks for, which may plan for another size."""
    session = sn.Session(graph=graph)
    session._move_to_gpu(number)
    if n_multiprocessors:
        session._store.kernels.gpu.n_multiprocessors = n_multiprocessors
    return session


@contextmanager
def room_for(cupy, nbytes):
    """Let CuPy's pool grow by only so much within a block."""
    pool = cupy.get_default_memory_pool()
    gc.collect()
    pool.free_all_blocks()
    pool.set_limit(pool.total_bytes() + nbytes)
    try:
        yield
    finally:
        pool.set_limit(0)
