"""Merging launches, on a model of memory in which the order of reads and writes shows."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slimnet._cuda.launch import Launch
from slimnet._cuda.merging import merged
from slimnet._cuda.sources import Variant

N_BYTES = 40
extents = st.builds(
    lambda start, n: (start, start + n), st.integers(0, N_BYTES - 4), st.integers(1, 4)
)
jobs = st.tuples(
    st.sampled_from("ab"), st.lists(extents, max_size=2), st.lists(extents, max_size=2)
)


def as_launches(described):
    return [
        Launch(Variant(name, "float32"), [(index, reads, writes)], list(reads), list(writes))
        for index, (name, reads, writes) in enumerate(described)
    ]


def what_each_saw(launches, direction):
    """Return who had last written the bytes that each job read, and each byte in the end."""
    writers, seen = [None] * N_BYTES, {}
    for launch in launches:
        for index, reads, writes in launch.jobs[::direction]:
            seen[index] = [writers[start:end] for start, end in reads]
            for start, end in writes:
                writers[start:end] = [index] * (end - start)
    return seen, writers


@settings(max_examples=200)
@given(st.lists(jobs, max_size=25))
def test_merged_jobs_have_the_same_effect_in_any_order(described):
    expected, fewer = what_each_saw(as_launches(described), 1), merged(as_launches(described))
    assert what_each_saw(fewer, 1) == what_each_saw(fewer, -1) == expected
    assert all(
        described[job[0]][0] == launch.variant.kernel for launch in fewer for job in launch.jobs
    )


def test_chains_on_neighbouring_memory_become_one_launch_for_each_link():
    shared = (10_000, 10_004)
    described = [
        job
        for at in range(0, 8000, 8)
        for job in [("a", [shared], [(at, at + 4)]), ("b", [(at, at + 4)], [(at + 4, at + 8)])]
    ]
    assert [(x.variant.kernel, len(x.jobs)) for x in merged(as_launches(described))] == [
        ("a", 1000),
        ("b", 1000),
    ]
