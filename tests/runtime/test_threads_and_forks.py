import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import slimnet as sn

TWO_THREADS = sn.ConfigProto(intra_op_parallelism_threads=2)


def product_graph():
    x, weights = sn.placeholder(sn.float32, [None, 256]), sn.Variable(sn.ones([256, 256]))
    return x, sn.reduce_mean(x @ weights)


def test_threads_that_share_a_session_get_their_own_results_and_lose_no_write():
    (x, mean), count = product_graph(), sn.Variable(0)
    fetches, session = [mean, count.assign_add(1)], sn.Session(config=TWO_THREADS)
    session.run(sn.global_variables_initializer())

    def run(number):
        return session.run(fetches, {x: np.full((60 + number % 3, 256), number)})

    with ThreadPoolExecutor(4) as pool:
        means, counts = zip(*pool.map(run, range(120)), strict=True)
    assert means == tuple(256 * number for number in range(120))
    assert sorted(counts) == list(range(1, 121))


def test_threads_can_build_and_run_graphs_of_their_own():
    def work(number):
        with sn.Graph().as_default(), sn.name_scope(f"thread{number}"):
            x, mean = product_graph()
            with sn.Session(config=TWO_THREADS) as session:
                session.run(sn.global_variables_initializer())
                return mean.op.name, {mean.eval({x: np.full((128, 256), number)}) for _ in range(9)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [(f"thread{n}/Mean", {256 * n}) for n in range(8)]


def test_scopes_of_one_graph_belong_to_their_thread():
    graph = sn.get_default_graph()
    with (
        sn.name_scope("outer"),
        sn.control_dependencies([sn.no_op()]),
        ThreadPoolExecutor() as pool,
    ):
        op = pool.submit(lambda: sn.constant(1, name="one").op).result()
    assert (op.graph, op.name, op.control_inputs) == (graph, "one", [])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_plans_even_while_another_thread_is_in_one():
    x, mean = product_graph()
    session, feeds = sn.Session(config=TWO_THREADS), {x: np.ones((256, 256), np.float32)}
    session.run(sn.global_variables_initializer())
    session.run(mean, feeds)
    stop = threading.Event()

    def keep_running():
        while not stop.is_set():
            session.run(mean, feeds)

    def in_child():
        assert session.run(mean, feeds) == 256
        assert session.run(mean, {x: np.full((300, 256), 2)}) == 512

    busy = threading.Thread(target=keep_running)
    busy.start()
    try:
        for _ in range(3):
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
            child.join(60)
            exit_code = child.exitcode
            child.kill()
            assert exit_code == 0
    finally:
        stop.set()
        busy.join()
