"""Reading and writing TensorFlow's checkpoints: an index, and shards that hold the values."""

from __future__ import annotations

import math
import os
import re
import shutil
from collections.abc import Mapping
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from slimnet._base import dtypes, errors, shapes
from slimnet._base.dtypes import Array
from slimnet._base.limits import MAX_INDEX_BYTES
from slimnet._formats import bundle, table
from slimnet._formats.atomic import PathLike, atomic_write, partial_path, sync_folder_of
from slimnet._formats.bounded import read_bounded
from slimnet._formats.crc import masked_crc
from slimnet._formats.graph_messages import write_shape

_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
_STRING = dtypes.string.as_datatype_enum
# Large enough to hide the cost of a call, and small enough to be checksummed from the cache.
_CHUNK_BYTES = 1 << 20


def why_absent(prefix: str) -> str:
    """Say why there is no checkpoint at a prefix, as well as the files there can tell."""
    if ending := re.search(bundle.FILE_ENDING + "$", prefix):
        return f"a checkpoint is named by its prefix, so leave out {ending[0]!r}"
    if os.path.isdir(prefix):
        return "it is a folder; `latest_checkpoint` finds the newest checkpoint in one"
    if os.path.isfile(prefix):
        return "it is one file, perhaps in the format before TensorFlow 0.12, which is not read"
    return f"there is no file {bundle.index_path(prefix)}"


def _damaged(path: str, cause: object) -> errors.DataLossError:
    return errors.DataLossError(None, None, f"the checkpoint file {path} is damaged: {cause}")


def _sizes(entry: Any) -> list[int]:
    return [dim.size for dim in entry.shape.dim]


class CheckpointReader:
    """The tensors of a checkpoint, each read and checked when it is asked for.

    Parameters
    ----------
    prefix, filepattern : str or Path
        Under either name, that of the checkpoint's files, without ``.index``.

    Raises
    ------
    errors.NotFoundError, errors.DataLossError

    Examples
    --------
    >>> import tempfile
    >>> weights = sn.Variable([1.0, 2.0], name="weights")
    >>> with sn.Session() as session, tempfile.TemporaryDirectory() as folder:
    ...     session.run(weights.initializer)
    ...     prefix = sn.train.Saver().save(session, f"{folder}/model")
    ...     sn.train.NewCheckpointReader(prefix).get_tensor("weights")
    array([1., 2.], dtype=float32)
    """

    def __init__(self, prefix: Any = None, *, filepattern: Any = None) -> None:
        from google.protobuf.message import DecodeError

        self.prefix: str = os.fsdecode(filepattern if prefix is None else prefix)
        self._index_path = bundle.index_path(self.prefix)
        if not os.path.isfile(self._index_path):
            message = f"there is no checkpoint {self.prefix}: {why_absent(self.prefix)}"
            raise errors.NotFoundError(None, None, message)
        try:
            items = table.read_table(read_bounded(self._index_path, MAX_INDEX_BYTES))
            header = bundle.messages().Header.FromString(items.pop(b"", b""))
            parsed = {key: bundle.messages().Entry.FromString(item) for key, item in items.items()}
            self._parts = {key: entry for key, entry in parsed.items() if key[0] == 0}
            self._entries = {key.decode(): entry for key, entry in parsed.items() if key[0] != 0}
            if header.num_shards < 1:
                raise ValueError("it has no header")
        except (ValueError, DecodeError) as error:
            raise _damaged(self._index_path, error) from None
        if header.endianness or header.version.min_consumer > bundle.VERSION:
            message = f"{self._index_path} is big-endian, or in a later version of the format"
            raise errors.UnimplementedError(None, None, message)
        self.n_shards: int = header.num_shards

    def has_tensor(self, name: str) -> bool:
        """Tell whether the checkpoint has a tensor of this name."""
        return name in self._entries

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """Return the shape of each tensor."""
        return {name: _sizes(entry) for name, entry in self._entries.items()}

    def get_variable_to_dtype_map(self) -> dict[str, Any]:
        """Return the DType of each tensor, or a name such as ``"DT_HALF"`` if there is none."""
        types: dict[int, Any] = bundle.TYPE_NAMES | {x.as_datatype_enum: x for x in dtypes.ALL}
        return {name: types.get(entry.dtype, "DT_INVALID") for name, entry in self._entries.items()}

    def debug_string(self) -> bytes:
        """Return a line for each tensor, with its type and its shape."""
        lines = [
            f"{name} ({bundle.TYPE_NAMES.get(x.dtype)}) [{','.join(map(str, _sizes(x)))}]\n"
            for name, x in self._entries.items()
        ]
        return "".join(lines).encode()

    def key_of(self, variable_name: str) -> str | None:
        """Return the name under which a variable is stored, or None.

        TensorFlow 2 stores a variable under its path among the objects, and notes its name.
        """
        if variable_name in self._entries:
            return variable_name
        keys = self._keys_by_variable.get(variable_name, [])
        if len(keys) > 1:
            message = f"{len(keys)} variables in {self.prefix} are named {variable_name}: {keys}"
            raise errors.InvalidArgumentError(None, None, message)
        return keys[0] if keys else None

    @cached_property
    def _keys_by_variable(self) -> dict[str, list[str]]:
        from google.protobuf.message import DecodeError

        keys: dict[str, list[str]] = {}
        if _OBJECT_GRAPH_KEY in self._entries:
            try:
                graph = bundle.messages().ObjectGraph.FromString(self.get_tensor(_OBJECT_GRAPH_KEY))
            except (DecodeError, TypeError) as error:
                raise _damaged(self._index_path, error) from None
            for attribute in (item for node in graph.nodes for item in node.attributes):
                if attribute.checkpoint_key in self._entries:
                    keys.setdefault(attribute.full_name, []).append(attribute.checkpoint_key)
        return keys

    def get_tensor(self, name: str) -> Any:
        """Return a tensor as a new array, or a scalar; a partitioned one is put together."""
        if name not in self._entries:
            message = f"Key {name} not found in checkpoint {self.prefix}"
            raise errors.NotFoundError(None, None, message)
        entry = self._entries[name]
        if entry.dtype not in bundle.NUMPY_TYPES:
            kind = bundle.TYPE_NAMES.get(entry.dtype, entry.dtype)
            message = f"{name} in {self.prefix} has the type {kind}, which cannot be read"
            raise errors.UnimplementedError(None, None, message)
        try:
            if entry.shape.unknown_rank or min(_sizes(entry), default=0) < 0:
                raise ValueError("its shape is not known")
            shapes.check_limits(tuple(_sizes(entry)))
            array = self._assemble(name, entry) if entry.slices else self._read(name, entry)
        except (ValueError, OverflowError) as error:
            raise _damaged(self._index_path, f"{name}: {error}") from None
        return array if array.ndim else array[()]

    def _shard_bytes(self, name: str, entry: Any) -> tuple[str, int]:
        """Return an entry's file and that file's size, having checked that the entry fits in it."""
        count, dtype = math.prod(_sizes(entry)), bundle.NUMPY_TYPES[entry.dtype]
        fits = entry.size >= count if dtype.hasobject else entry.size == count * dtype.itemsize
        if not fits or entry.offset < 0 or not 0 <= entry.shard_id < self.n_shards:
            raise ValueError(f"the shape {_sizes(entry)} does not go with its {entry.size} bytes")
        path = bundle.shard_path(self.prefix, entry.shard_id, self.n_shards)
        if not os.path.isfile(path):
            raise errors.NotFoundError(None, None, f"the checkpoint file {path} is missing")
        size = os.path.getsize(path)
        if entry.offset + entry.size > size:
            end = entry.offset + entry.size
            raise _damaged(path, f"it has {size} bytes, but {name} ends at {end}")
        return path, size

    def _read(self, name: str, entry: Any) -> Array:
        path, _ = self._shard_bytes(name, entry)
        stored = np.empty(entry.size, np.uint8)
        with open(path, "rb") as file:
            file.seek(entry.offset)
            crc = masked_crc(_filled(file, chunk) for chunk in _chunks(stored))
        if entry.dtype == _STRING:
            try:
                array, crc = bundle.decode_strings(stored.tobytes(), math.prod(_sizes(entry)))
            except ValueError as error:
                raise _damaged(path, f"{name}: {error}") from None
        else:
            array = stored.view(bundle.NUMPY_TYPES[entry.dtype])
        if crc != entry.crc32c:
            raise _damaged(path, f"the checksum of {name} does not match")
        return array.reshape(_sizes(entry))

    def _assemble(self, name: str, entry: Any) -> Array:
        sizes, parts = _sizes(entry), []
        for piece in entry.slices:
            part = self._parts.get(bundle.slice_key(name.encode(), piece.extent))
            region = tuple(
                slice(x.start, x.start + x.length) if x.HasField("length") else slice(0, size)
                for x, size in zip(piece.extent, sizes, strict=True)
            )
            lengths = [len(range(size)[axis]) for axis, size in zip(region, sizes, strict=True)]
            if part is None or part.dtype != entry.dtype or _sizes(part) != lengths:
                raise ValueError("one of its parts is missing, or has another type or shape")
            parts.append((region, part))
        file_bytes = sum(dict(self._shard_bytes(name, part) for _, part in parts).values())
        n_elements = sum(math.prod(_sizes(part)) for _, part in parts)
        if n_elements != math.prod(sizes) or sum(part.size for _, part in parts) > file_bytes:
            raise ValueError(f"its parts do not make up the shape {sizes}")
        whole, is_set = np.empty(sizes, bundle.NUMPY_TYPES[entry.dtype]), np.zeros(sizes, bool)
        for region, part in parts:
            whole[region], is_set[region] = self._read(name, part), True
        if not is_set.all():
            raise ValueError("its parts overlap")
        return whole


def _chunks(stored: Array) -> list[Array]:
    return [stored[start : start + _CHUNK_BYTES] for start in range(0, len(stored), _CHUNK_BYTES)]


def _filled(file: Any, chunk: Array) -> Array:
    file.readinto(chunk)
    return chunk


def _written(file: Any, chunk: Array) -> Array:
    file.write(chunk)
    return chunk


def _write_shard(file: BinaryIO, values: Mapping[str, Any]) -> dict[bytes, bytes]:
    """Write the values, and return their entries for the index."""
    entries, offset = {}, 0
    for name in sorted(values):
        value = values[name]
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        dtype = dtypes.as_dtype(array.dtype)
        if dtype is dtypes.string:
            stored, crc = bundle.encode_strings(dtypes.to_array(array).ravel().tolist())
            size = file.write(stored)
        else:
            raw = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
            size, crc = len(raw), masked_crc(_written(file, chunk) for chunk in _chunks(raw))
        entry = bundle.messages().Entry(
            dtype=dtype.as_datatype_enum, offset=offset, size=size, crc32c=crc
        )
        write_shape(entry.shape, array.shape)
        entries[name.encode()] = entry.SerializeToString()
        offset += size
    return entries


def _write_index(file: BinaryIO, entries: dict[bytes, bytes], n_shards: int) -> None:
    header = bundle.messages().Header(num_shards=n_shards, version={"producer": bundle.VERSION})
    file.write(table.write_table({b"": header.SerializeToString(), **entries}))
    file.flush()


def _holds_one_shard(prefix: str) -> bool:
    try:
        return CheckpointReader(prefix).n_shards == 1
    except errors.OpError:
        return False


def _publish_copy(source: str, target: str, sync: bool) -> None:
    partial = partial_path(target)
    try:
        os.link(source, partial)
    except OSError:
        # FAT and many network mounts have no hard links.
        with open(source, "rb") as original, atomic_write(target, sync) as file:
            shutil.copyfileobj(original, file)
    else:
        os.replace(partial, target)
        if sync:
            sync_folder_of(target)


def write_checkpoint(prefix: PathLike, values: Mapping[str, Any], sync: bool = True) -> None:
    """Write arrays by name. At every moment the prefix is the old checkpoint or the new one.

    With `sync`, that also holds after a power cut, and the new one is on the disk on return.
    """
    prefix = os.fsdecode(prefix)
    for name in values:
        if not isinstance(name, str) or not name or name[0] == "\0":
            raise ValueError(f"{name!r} cannot name a tensor in the checkpoint {prefix}")
    # Two files cannot be replaced at once. But the index gives the number of shards, and that is
    # part of their names: an interim index that says two leads readers away from the old values.
    n_shards = 2 if _holds_one_shard(prefix) else 1
    index, shard = bundle.index_path(prefix), bundle.shard_path(prefix, 0, n_shards)
    with atomic_write(index, sync) as index_file, atomic_write(shard, sync) as file:
        entries = _write_shard(file, values)
        _write_index(index_file, entries, n_shards)
    if n_shards == 2:
        _publish_copy(shard, bundle.shard_path(prefix, 0, 1), sync)
        with atomic_write(index, sync) as index_file:
            _write_index(index_file, entries, n_shards=1)
    for path in bundle.files_of(prefix, r"\.data-\d{5}-of-(?!00001)\d{5}"):
        os.remove(path)


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    """Tell whether there is a checkpoint at a prefix.

    Parameters
    ----------
    checkpoint_prefix : str or Path

    Returns
    -------
    bool

    Examples
    --------
    >>> sn.train.checkpoint_exists("nowhere/model.ckpt")
    False
    """
    return os.path.isfile(bundle.index_path(os.fsdecode(checkpoint_prefix)))


def remove_checkpoint(prefix: str) -> None:
    """Delete a checkpoint's files, the index first so that what is left is never taken for one."""
    if checkpoint_exists(prefix):
        os.remove(bundle.index_path(prefix))
    for path in bundle.files_of(prefix):
        os.remove(path)
