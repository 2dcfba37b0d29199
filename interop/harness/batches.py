"""Record batches in format 2, built by hand so that a test can make any field wrong."""

import struct
import time
from collections.abc import Callable, Sequence
from typing import Any

from crc32c import crc32c
from kafka import codec as codecs
from kafka.record import MemoryRecords

from harness.schema import varint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

_COMPRESSORS: dict[str, tuple[int, Callable[[bytes], bytes]]] = {
    "none": (0, bytes),
    "gzip": (1, codecs.gzip_encode),
    "snappy": (2, lambda data: codecs.snappy_encode(data, xerial_compatible=False)),
    "xerial": (2, lambda data: codecs.snappy_encode(data, xerial_blocksize=1024)),
    "lz4": (3, codecs.lz4_encode),
    "zstd": (4, codecs.zstd_encode),
}


def batch(
    *values: bytes | None,
    keys: Sequence[bytes | None] = (),
    codec: str = "none",
    timestamps: Sequence[int] = (),
    producer_id: int = -1,
    producer_epoch: int = -1,
    sequence: int = -1,
    claimed_count: int | None = None,
    transactional: bool = False,
) -> bytes:
    """Build a batch of records. The codec `xerial` is snappy in Java's framing."""
    timestamps = timestamps or [time.time_ns() // 1_000_000] * len(values)
    records = b"".join(
        _record(index, timestamp - timestamps[0], keys[index] if keys else None, value)
        for index, (timestamp, value) in enumerate(zip(timestamps, values, strict=True))
    )
    attributes, compress = _COMPRESSORS[codec]
    attributes |= 0x10 if transactional else 0
    count = len(values) if claimed_count is None else claimed_count
    checked = (
        struct.pack(">hiqq", attributes, count - 1, timestamps[0], max(timestamps))
        + struct.pack(">qhii", producer_id, producer_epoch, sequence, count)
        + compress(records)
    )
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def _record(
    offset_delta: int, timestamp_delta: int, key: bytes | None, value: bytes | None
) -> bytes:
    head = b"\0" + _zigzag(timestamp_delta) + _zigzag(offset_delta)
    no_headers = _zigzag(0)
    return _sized(head + _sized(key) + _sized(value) + no_headers)


def _sized(data: bytes | None) -> bytes:
    return _zigzag(-1) if data is None else _zigzag(len(data)) + data


def _zigzag(number: int) -> bytes:
    return varint(number << 1 ^ number >> 63)


def batches_in(data: bytes) -> list[Any]:
    """Return the whole batches in fetched bytes, as kafka-python's objects, with CRCs checked."""
    found = list(iter(MemoryRecords(data).next_batch, None))
    assert all(each.validate_crc() for each in found), "a fetched batch has a wrong CRC"
    return found


def records_in(data: bytes) -> list[Any]:
    """Return the records in fetched bytes. Each has `offset`, `timestamp`, `key` and `value`."""
    return [record for each in batches_in(data) for record in each]
