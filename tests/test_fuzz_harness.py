"""A harness that no longer fits its format would fuzz nothing but the first check, silently."""

import itertools
import random

import pytest
from google import protobuf

import slimnet as sn
from tools.fuzz.mutation import Mutator
from tools.fuzz.readers import READERS, UnnamedFileError, may_refuse

pytestmark = pytest.mark.skipif(
    tuple(map(int, protobuf.__version__.split(".")[:2])) < (6, 30),
    reason="the fuzzer fills maps from dicts, which needs protobuf 6.30",
)


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(READERS.keys() - {"small"}))
def test_a_file_goes_through_its_tree_and_its_mutants_pass(name, tmp_path):
    reader, rng = READERS[name], random.Random(0)
    seeds = list(itertools.islice(reader.seeds(tmp_path), 2))
    rebuilt = reader.from_tree(reader.to_tree(seeds[-1]))
    reader.check(rebuilt, tmp_path)
    # The harness has left its file in the folder, with the checksums mended.
    if name == "checkpoint":
        assert sn.train.load_variable(tmp_path / "model", "a").tolist() == [[1, 0], [0, 1]]
    elif name == "graph_def":
        assert sn.GraphDef().FromString(rebuilt) == sn.GraphDef().FromString(seeds[-1])
    else:
        assert sn.load(tmp_path / f"model{reader.ending}").cost.flops > 0
    mutator = Mutator(reader, seeds)
    mutants = set(filter(None, (mutator.mutated(rebuilt, rng) for _ in range(24))))
    assert len(mutants) >= 4
    for mutant in mutants:
        reader.check(mutant, tmp_path)


def test_a_refusal_passes_only_if_it_names_the_file():
    with may_refuse("net.onnx"):
        raise ValueError("net.onnx is cut short")
    with pytest.raises(UnnamedFileError), may_refuse("net.onnx"):
        raise ValueError("it is cut short")
