"""The checksum of checkpoints and event files."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def masked_crc(parts: Iterable[Any]) -> int:
    """Return the CRC-32C of some bytes or contiguous arrays, masked as LevelDB does."""
    import google_crc32c

    crc: int = 0
    for part in parts:
        crc = google_crc32c.extend(crc, part)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
