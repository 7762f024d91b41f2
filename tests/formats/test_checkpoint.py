import os
import stat
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from slimnet import errors, train
from slimnet._formats import bundle, table
from slimnet._formats.checkpoint import CheckpointReader, write_checkpoint
from slimnet._training.checkpoint_writer import CheckpointWriter

NUMBERS = arrays.arrays(
    st.sampled_from(["f4", ">f4", "f8", "i1", "i2", "i4", ">i8", "u1", "u2", "u4", "u8", "?"]),
    arrays.array_shapes(min_dims=0, min_side=0),
)
VALUES = {"a": np.arange(6.0).reshape(2, 3), "b": np.array([b"x\0", b""], object), "c": np.int32(1)}


def read_all(prefix):
    reader = CheckpointReader(prefix)
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


@given(st.dictionaries(st.text(min_size=1).filter(lambda name: name[0] != "\0"), NUMBERS))
def test_any_arrays_come_back_bit_for_bit(tmp_path_factory, values):
    prefix = tmp_path_factory.getbasetemp() / "any"
    write_checkpoint(prefix, {name: array.T for name, array in values.items()})
    found = read_all(prefix)
    assert found.keys() == values.keys()
    for name, array in values.items():
        native = array.T.astype(array.dtype.newbyteorder("="))
        assert (found[name].dtype, found[name].shape) == (native.dtype, native.shape)
        assert found[name].tobytes() == native.tobytes()


def test_strings_and_arrays_of_several_chunks_come_back(tmp_path):
    values = VALUES | {"scalar": b"\0" * 200, "large": np.arange(700_001, dtype="f")}
    write_checkpoint(tmp_path / "m", values)
    np.testing.assert_equal(read_all(tmp_path / "m"), values)
    assert b"a (DT_DOUBLE) [2,3]\n" in CheckpointReader(tmp_path / "m").debug_string()


@pytest.mark.parametrize("ending", [".index", ".data-00000-of-00001"])
def test_every_cut_is_refused_and_no_altered_byte_changes_a_value(tmp_path, ending):
    write_checkpoint(tmp_path / "m", VALUES)
    path = tmp_path / f"m{ending}"
    whole, n_unread = path.read_bytes(), 0
    for position, byte in enumerate(whole):
        path.write_bytes(whole[:position])
        with pytest.raises(errors.DataLossError, match=path.name):
            read_all(tmp_path / "m")
        path.write_bytes(whole[:position] + bytes([byte ^ 0x41]) + whole[position + 1 :])
        try:
            np.testing.assert_equal(read_all(tmp_path / "m"), VALUES)
            n_unread += 1
        except errors.DataLossError as error:
            assert path.name in str(error)
    # An index has padding, and an empty block that nothing reads.
    assert n_unread <= (52 if ending == ".index" else 0)


def test_a_missing_shard_is_named(tmp_path):
    write_checkpoint(tmp_path / "m", VALUES)
    (tmp_path / "m.data-00000-of-00001").unlink()
    with pytest.raises(errors.NotFoundError, match=r"m\.data-00000-of-00001 is missing"):
        read_all(tmp_path / "m")


def entry(*sizes, dtype=1, **fields):
    return bundle.messages().Entry(
        dtype=dtype, shape={"dim": [{"size": n} for n in sizes]}, **fields
    )


def rows(start, length):
    return {"extent": [{"start": start, "length": length}]}


@pytest.mark.parametrize(
    "claim",
    [
        entry(2**28, size=2**30),
        entry(2**40, 2**40, size=8),
        entry(2**28, dtype=7, size=8),
        entry(-1, -2, size=8),
        entry(2, size=8, offset=-4),
        entry(2, size=8, shard_id=1),
        entry(2**28, slices=[rows(0, 2)]),
        entry(2000, slices=[rows(0, 2)] * 1000),
        entry(4, slices=[rows(0, 2), rows(2, 2)]),
    ],
)
def test_an_entry_that_claims_more_than_the_file_has_is_refused_before_allocating(tmp_path, claim):
    write_checkpoint(tmp_path / "m", {"x": np.ones(2, "f")})
    index = tmp_path / "m.index"
    items = table.read_table(index.read_bytes())
    part = bundle.slice_key(b"x", bundle.messages().Slice(**rows(0, 2)).extent)
    items |= {part: items[b"x"], b"x": claim.SerializeToString()}
    index.write_bytes(table.write_table(items))
    tracemalloc.start()
    try:
        with pytest.raises(errors.DataLossError, match=r"m\.(index|data).* x"):
            read_all(tmp_path / "m")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_the_key_of_a_part_has_its_numbers_in_the_ordered_code():
    extents = bundle.messages().Slice(extent=[{"start": 3, "length": 100}, {}]).extent
    assert bundle.slice_key(b"w", extents).hex(" ") == "00 77 00 01 01 02 83 c0 64 80 7f"


@pytest.mark.parametrize("content", [b"", b'model_checkpoint_path: "m', b"\xff\xfe", b"a: 1"])
def test_a_damaged_list_of_checkpoints_is_named(tmp_path, content):
    (tmp_path / "checkpoint").write_bytes(content)
    with pytest.raises(errors.DataLossError, match="checkpoint is damaged"):
        train.latest_checkpoint(tmp_path)


def test_a_checkpoint_is_on_the_disk_before_it_is_listed_and_before_the_old_one_goes(
    tmp_path, monkeypatch
):
    writer, calls = CheckpointWriter(max_to_keep=1), []
    writer.save(VALUES, tmp_path / "m-1")

    def sync(descriptor):
        calls.append("folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file")

    def noted(function):
        return lambda *paths: (calls.append(os.path.basename(paths[-1])), function(*paths))

    monkeypatch.setattr(os, "fsync", sync)
    for name in ("replace", "remove"):
        monkeypatch.setattr(os, name, noted(getattr(os, name)))
    writer.save(VALUES, tmp_path / "m-2")
    written = ["m-2.data-00000-of-00001", "m-2.index", "checkpoint"]
    assert calls[:9] == [call for name in written for call in ("file", name, "folder")]
    marks = ["m-1.checkpoint.pending", "m-2.checkpoint.pending"]
    assert calls[9:] == ["m-1.index", "m-1.data-00000-of-00001", *marks]


def test_a_list_of_checkpoints_from_windows_works_in_the_copied_folder(tmp_path):
    write_checkpoint(tmp_path / "m-7", VALUES)
    text = r'model_checkpoint_path: "C:\\Users\\me\\logs\\m-7"' + "\r\n"
    (tmp_path / "checkpoint").write_bytes(text.encode("utf-8-sig"))
    assert train.latest_checkpoint(tmp_path) == str(tmp_path / "m-7")
