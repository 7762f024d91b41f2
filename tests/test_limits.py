"""Input past a limit is refused at once: in a process that has little memory and little time."""

import functools
import gzip
import json
import math
import multiprocessing
import os
import resource
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format

import slimnet as sn
from slimnet._base import limits
from slimnet._formats import bundle, model_file, table
from slimnet._formats.checkpoint import write_checkpoint
from slimnet._formats.crc import masked_crc

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps address space")

SPARE_BYTES, CPU_SECONDS = 128 << 20, 3
REFUSALS = (ValueError, sn.errors.OpError)


def under_caps(work):
    """Call a function in a child process, and return what it gives or raises."""

    def child(answer):
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        try:
            answer.send(work())
        except BaseException as error:
            answer.send(error)

    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    process = context.Process(target=child, args=[theirs])
    process.start()
    process.join()
    return ours.recv() if ours.poll() else f"killed by signal {-process.exitcode}"


def assert_refused(work, *words):
    error = under_caps(work)
    assert isinstance(error, REFUSALS), repr(error)
    assert "out of memory" not in str(error)
    assert all(word in str(error) for word in words), str(error)


def test_the_caps_stop_work_that_is_not_refused():
    assert isinstance(under_caps(lambda: bytearray(2 * SPARE_BYTES)), MemoryError)
    assert under_caps(lambda: resource.getrlimit(resource.RLIMIT_CPU)[1]) == CPU_SECONDS


def test_the_manual_states_each_limit():
    manual = (Path(__file__).parents[1] / "doc" / "limits.md").read_text()
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            power = str(round(math.log2(value))).translate(
                str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
            )
            (row,) = (line for line in manual.splitlines() if f"`{name}`" in line)
            assert (f"2{power}" if value > 1000 else f" {value} ") in row


# Graphs built in Python


def nested(depth, leaf=1.0):
    return functools.reduce(lambda inner, _: [inner], range(depth), leaf)


def endless():
    items = []
    items += [items, items]
    return items


def image():
    return sn.placeholder(sn.float32, [1, 4, 4, 1])


PAST_A_LIMIT = {
    "rank": lambda: sn.placeholder(sn.float32, [1] * 65),
    "rank by an op": lambda: sn.expand_dims(sn.placeholder(sn.float32, [1] * 64), 0),
    "rank by set_shape": lambda: sn.placeholder(sn.float32).set_shape([1] * 65),
    "elements": lambda: sn.zeros([2**24, 2**24, 2]),
    "elements beside an empty axis": lambda: sn.zeros([0, 2**30, 2**30]),
    "elements of a variable": lambda: sn.get_variable("huge", [2**30, 2**30]),
    "elements of a constant": lambda: sn.constant(1.0, shape=[2**30, 2**30]),
    "elements once fed": lambda: sn.Session().run(
        sn.zeros(sizes := sn.placeholder(sn.int32, [2])), {sizes: [2**30, 2**30]}
    ),
    "parts": lambda: sn.unstack(sn.placeholder(sn.float32, [2**20 + 1])),
    "window": lambda: sn.nn.max_pool(image(), 2**30, 1, "SAME"),
    "stride": lambda: sn.nn.avg_pool(image(), 1, 2**62, "SAME"),
    "dilation": lambda: sn.nn.conv2d(image(), sn.ones([2, 2, 1, 1]), 1, "SAME", dilations=2**30),
    "nested constant": lambda: sn.constant(nested(100_000)),
    "nested operand": lambda: image() + nested(100_000),
    "nested tensors": lambda: sn.convert_to_tensor(nested(100_000, image())),
    "nested fetches": lambda: sn.Session().run(nested(100_000, sn.constant(1))),
    "nested feed": lambda: sn.Session().run(x := image(), {x: nested(100_000)}),
    "endless constant": lambda: sn.constant(endless()),
    "endless operand": lambda: sn.add(endless(), 1),
    "endless group": lambda: sn.group(endless()),
    "endless feed": lambda: sn.Session().run(x := image(), {x: endless()}),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_a_graph_past_a_limit_is_refused(case):
    assert_refused(PAST_A_LIMIT[case], "limit")


def test_a_graph_at_the_limits_is_built_and_runs():
    assert sn.placeholder(sn.float32, [2**24, 2**24]).shape.num_elements() == limits.MAX_ELEMENTS
    deep = sn.constant(nested(limits.MAX_RANK))
    with sn.Session() as session:
        assert session.run(deep + deep).shape == (1,) * limits.MAX_RANK
        assert session.run(nested(limits.MAX_NESTING, deep.op)) == nested(limits.MAX_NESTING, None)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("pool", [sn.nn.max_pool, sn.nn.avg_pool])
def test_a_window_costs_no_more_than_the_image_that_it_covers(pool, is_fed):
    def work():
        x = image() if is_fed else sn.constant(np.ones((1, 4, 4, 1), np.float32))
        y = pool(x, limits.MAX_WINDOW_EXCESS, 1, "SAME")
        feeds = {x: np.ones((1, 4, 4, 1))} if is_fed else {}
        config = sn.ConfigProto(intra_op_parallelism_threads=1)
        return [a.mean() for a in sn.Session(config=config).run([y, *sn.gradients(y, x)], feeds)]

    assert under_caps(work) == pytest.approx([1, 1])


def test_a_size_that_its_type_cannot_hold_is_refused_and_not_wrapped():
    x = sn.placeholder(sn.float32, [2**16, 2**16])
    with pytest.raises(ValueError, match="does not fit in int32; give `out_type`"):
        sn.size(x)
    assert sn.size(x, out_type=sn.int64).static_value == 2**32
    assert np.var(x).shape == ()


# GraphDefs


def filled(name, size, *values, dtype=sn.float32):
    field = "float_val" if dtype == sn.float32 else "int_val"
    number = dtype.as_datatype_enum
    tensor = {"dtype": number, "tensor_shape": {"dim": [{"size": size}]}, field: values}
    attrs = {"dtype": {"type": number}, "value": {"tensor": tensor}}
    return {"name": name, "op": "Const", "attr": attrs}


def reading(op, *inputs, name="y", **attrs):
    return {"name": name, "op": op, "input": inputs, "attr": attrs}


def graph_def_of(nodes):
    # Before 6.30, protobuf takes no dicts for the values of a map.
    text = json.dumps({"node": nodes, "versions": {"producer": 134}})
    return json_format.Parse(text, sn.GraphDef())


X = reading("Placeholder", name="x", dtype={"type": 1})
GRAPH_DEFS = {
    "one constant": [filled("a", 2**29 + 1, 1)],
    "one padded constant": [filled("a", 2**28, 1, 2)],
    "many padded constants": [filled(f"a{n}", 2**22, 1, 2) for n in range(100)],
    "a long shape": [X, filled("a", 2**28, 1, dtype=sn.int32), reading("Reshape", "x", "a")],
    "many parts": [X, *(reading("Unpack", "x", name=f"y{n}", num={"i": 2**15}) for n in range(99))],
}


@pytest.mark.parametrize("case", GRAPH_DEFS)
def test_a_small_graph_def_that_asks_for_much_is_refused(case):
    graph_def = graph_def_of(GRAPH_DEFS[case])
    assert_refused(lambda: sn.import_graph_def(graph_def), "limit")


# Files. The large ones are sparse, and take no room.


def sparse(path, size, start=b""):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        ("m.index", limits.MAX_INDEX_BYTES, lambda folder: sn.train.load_checkpoint(folder / "m")),
        ("checkpoint", limits.MAX_STATE_BYTES, sn.train.latest_checkpoint),
        ("m.pb", limits.MAX_MESSAGE_BYTES, lambda folder: sn.load(folder / "m.pb")),
        ("m.tflite", limits.MAX_MESSAGE_BYTES, lambda folder: sn.load(folder / "m.tflite")),
        ("m.onnx", limits.MAX_MESSAGE_BYTES, lambda folder: sn.load(folder / "m.onnx")),
    ],
)
def test_a_file_past_its_limit_is_refused_unread(tmp_path, name, limit, read):
    sparse(tmp_path / name, limit + 1)
    assert_refused(lambda: read(tmp_path), name)


def test_an_event_past_the_limit_is_refused_unread(tmp_path):
    length = struct.pack("<Q", limits.MAX_MESSAGE_BYTES + 1)
    path = sparse(tmp_path / "events", 2**32, length + struct.pack("<I", masked_crc([length])))
    assert_refused(lambda: list(sn.train.summary_iterator(path)), "events")


@pytest.mark.parametrize("sizes", [[1] * 65, [0, 2**40, 2**40]])
def test_a_checkpoints_tensor_past_a_limit_is_refused(tmp_path, sizes):
    write_checkpoint(tmp_path / "m", {"x": np.float32(1)})
    items = table.read_table((tmp_path / "m.index").read_bytes())
    entry = bundle.messages().Entry.FromString(items[b"x"])
    for size in sizes:
        entry.shape.dim.add(size=size)
    (tmp_path / "m.index").write_bytes(table.write_table(items | {b"x": entry.SerializeToString()}))
    assert_refused(lambda: sn.train.load_variable(tmp_path / "m", "x"), "m.index", "limit")


def idx_header(*sizes):
    return struct.pack(f">HBB{len(sizes)}I", 0, 8, len(sizes), *sizes)


@functools.cache
def packed_zeros():
    """Return 512 MiB of zeros, gzipped."""
    return gzip.compress(bytes(2**22)) * 128


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (
            lambda path: sparse(path, 2**33 + 2**20 + 16, idx_header(2**13 + 1, 2**10, 2**10)),
            "limit",
        ),
        (lambda path: sparse(path, 2**30, idx_header(2**11, 2**10, 2**10)), "less than"),
        (lambda path: sparse(path, 2**30, idx_header(1, 2, 2)), "more than"),
        (lambda path: path.write_bytes(idx_header(*[1] * 65) + b"\0"), "limit"),
        (
            lambda path: path.write_bytes(gzip.compress(idx_header(1, 2, 2)) + packed_zeros()),
            "more",
        ),
        (
            lambda path: path.write_bytes(gzip.compress(idx_header(2**30, 2, 2)) + packed_zeros()),
            "less than",
        ),
    ],
)
def test_an_idx_file_is_refused_before_it_is_unpacked(tmp_path, write, cause):
    write(tmp_path / "train-images-idx3-ubyte")
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(idx_header(1) + b"\0")
    assert_refused(lambda: sn.datasets.read_idx(tmp_path), "train-images", cause)


def model_bytes(arrays, data=b"", header="null"):
    """Return a ``.slimnet`` file with a good checksum."""
    text = f'{{"header": {header}, "arrays": {json.dumps(arrays)}}}'.encode()
    start = struct.pack("<IQQ", 1, 32 + len(text) + len(data), len(text))
    body = model_file.MAGIC + start + text + data
    return body + struct.pack("<I", zlib.crc32(body))


def model_start(length, header_length):
    return model_file.MAGIC + struct.pack("<IQQ", 1, length, header_length)


def model_of(*nodes):
    graph = graph_def_of(nodes).SerializeToString()
    return model_bytes([["graph", "|u1", [len(graph)]]], graph)


# A negative size would step back, and let the next array copy the same bytes again.
BACK_AND_FORTH = [[f"a{n}", "|u1", [(-1) ** n * 2**20]] for n in range(1000)]
MODELS = {
    "should have": lambda path: sparse(path, 2**34, model_start(100, 10)),
    "header has": lambda path: sparse(path, 2**34, model_start(2**34, 2**28 + 1)),
    "impossible type or shape": lambda path: path.write_bytes(
        model_bytes(BACK_AND_FORTH, bytes(2**20))
    ),
    "impossible type": lambda path: path.write_bytes(model_bytes([["a", "f4,(", []]])),
    "axes": lambda path: path.write_bytes(model_bytes([["a", "<f4", [2**60] * 100_000]])),
    "lacks": lambda path: path.write_bytes(model_of(filled("a", 2**27, 1, 2))),
    "malformed": lambda path: path.write_bytes(model_bytes([], header="[" * 100_000)),
}


@pytest.mark.parametrize("cause", MODELS)
def test_a_model_file_that_claims_too_much_is_refused(tmp_path, cause):
    MODELS[cause](tmp_path / "m.slimnet")
    assert_refused(lambda: sn.load(tmp_path / "m.slimnet"), "m.slimnet", cause)


FOREIGN = {
    "tensor": lambda x: sn.reduce_sum(sn.tile(x, [1, 2**14, 2**14, 1]), [1, 2]),
    "padding": lambda x: sn.reduce_sum(sn.pad(x, [[0, 0], [0, 2**15], [0, 2**15], [0, 0]]), [1, 2]),
}


@pytest.mark.parametrize("ending", [".tflite", ".onnx", ".pb"])
@pytest.mark.parametrize("case", FOREIGN)
def test_another_runtimes_small_file_cannot_ask_for_a_huge_tensor(tmp_path, case, ending):
    path = tmp_path / f"huge{ending}"
    sn.Model(FOREIGN[case], (2, 2, 1), loss="mse").export(path)
    assert_refused(lambda: sn.load(path), path.name)
    if ending == ".tflite":
        assert_refused(lambda: sn.lite.Interpreter(path).allocate_tensors(), path.name)
