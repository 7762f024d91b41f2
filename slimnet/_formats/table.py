"""LevelDB's sorted table, which a checkpoint's index is."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping

from slimnet._formats.crc import masked_crc

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
_UNCOMPRESSED = b"\0"
# Writers spell out every 16th key, so shared prefixes cannot make the keys outgrow a block by more.
_MAX_KEY_EXPANSION = 64


def varint(number: int) -> bytes:
    """Encode a natural number in groups of seven bits, the lowest first."""
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


def read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """Return so many numbers, and the position after them."""
    numbers = []
    for _ in range(count):
        number = 0
        for index, byte in enumerate(data[position : position + 10]):
            number |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                break
        else:
            raise ValueError("a number is cut short")
        numbers.append(number)
        position += index + 1
    return numbers, position


def _append_block(table: bytearray, items: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Add a block in which every key is a restart point, and return its handle."""
    block, restarts = bytearray(), []
    for key, value in items:
        restarts.append(len(block))
        block += varint(0) + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(len(table)) + varint(len(block))
    table += block + _UNCOMPRESSED + struct.pack("<I", masked_crc([bytes(block), _UNCOMPRESSED]))
    return handle


def write_table(items: Mapping[bytes, bytes]) -> bytes:
    """Return the file that holds these items, of which there is at least one."""
    table = bytearray()
    data = _append_block(table, sorted(items.items()))
    handles = _append_block(table, [])
    handles += _append_block(table, [(max(items), data)])
    return bytes(table) + handles.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def _block_items(table: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    if size < 4 or offset + size + _TRAILER_BYTES > len(table) - _FOOTER_BYTES:
        raise ValueError("a block lies outside the file")
    block = table[offset : offset + size]
    kind, crc = struct.unpack_from("<cI", table, offset + size)
    if masked_crc([block, kind]) != crc:
        raise ValueError("a block's checksum does not match")
    if kind != _UNCOMPRESSED:
        raise ValueError("it is compressed, which only early versions of TensorFlow did")
    end = size - 4 * (int.from_bytes(block[-4:], "little") + 1)
    position, key, key_bytes = 0, b"", 0
    while position < end:
        (n_shared, n_own, n_value), start = read_varints(block, position, 3)
        position = start + n_own + n_value
        key_bytes += n_shared
        if n_shared > len(key) or position > end or key_bytes > _MAX_KEY_EXPANSION * size:
            raise ValueError("an entry does not fit in its block")
        key = key[:n_shared] + block[start : start + n_own]
        yield key, block[start + n_own : position]


def read_table(table: bytes) -> dict[bytes, bytes]:
    """Return the items of a file; raise ValueError if any part of it is damaged."""
    if len(table) < _FOOTER_BYTES or not table.endswith(MAGIC):
        raise ValueError("it is cut short, or is another kind of file")
    (_, _, offset, size), _ = read_varints(table, len(table) - _FOOTER_BYTES, 4)
    items: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _block_items(table, offset, size):
        (offset, size), _ = read_varints(handle, 0, 2)
        if offset < end:
            raise ValueError("its blocks overlap")
        items.update(_block_items(table, offset, size))
        end = offset + size
    return items
