"""The pause of the cycle collector, among threads and forks."""

import gc
import os
import threading
from contextlib import contextmanager

import pytest

import slimnet as sn
from slimnet._base.collector import collector_paused


@contextmanager
def another_thread_builds_a_model():
    has_begun, may_end = threading.Event(), threading.Event()

    def network(x):
        has_begun.set()
        may_end.wait(60)
        return sn.slim.linear(x, 2)

    thread = threading.Thread(target=sn.Model, args=(network, (3,)))
    thread.start()
    try:
        assert has_begun.wait(60) and not gc.isenabled()
        yield
    finally:
        may_end.set()
        thread.join()


def is_enabled_in_a_child():
    if not (child := os.fork()):
        os._exit(gc.isenabled())
    return bool(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_builds_a_model_has_its_collector_on():
    with another_thread_builds_a_model():
        assert is_enabled_in_a_child()
    assert gc.isenabled()


def test_a_fork_keeps_the_pause_of_its_own_thread_and_the_choice_of_the_program():
    with collector_paused():
        assert not is_enabled_in_a_child()
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not is_enabled_in_a_child()
    finally:
        gc.enable()


def test_a_pause_that_begins_as_another_ends_leaves_the_collector_on(monkeypatch):
    other = another_thread_builds_a_model()
    other.__enter__()

    def stale_answer():
        monkeypatch.undo()
        other.__exit__(None, None, None)
        return False

    monkeypatch.setattr(gc, "isenabled", stale_answer)
    with collector_paused():
        pass
    assert gc.isenabled()
