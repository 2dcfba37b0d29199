"""Records that are small on the wire and inflate without end are refused, in bounded memory."""

import gzip
import re
import struct
import zlib
from pathlib import Path

import lz4.block
import pytest
import snappy
import zstandard
from crc32c import crc32c

from harness.batches import CODECS, batch
from harness.codes import Code

pytestmark = [pytest.mark.slow, pytest.mark.zooka_only]

MIB = 1 << 20
LIMIT_MIB = 256
ZEROS = bytes(4 * MIB)


def packed(codec, mebibytes):
    """Return that many zeros, as repeats of one member, block or frame."""
    repeats = mebibytes // 4
    if codec == "gzip":
        return gzip.compress(ZEROS) * repeats
    if codec == "snappy":
        block = snappy.compress(ZEROS)
        return b"\x82SNAPPY\0\0\0\0\1\0\0\0\1" + (struct.pack(">i", len(block)) + block) * repeats
    if codec == "lz4":
        block = lz4.block.compress(ZEROS, store_size=False)
        blocks = (struct.pack("<i", len(block)) + block) * repeats
        return bytes.fromhex("04224d18607073") + blocks + bytes(4)
    return zstandard.compress(ZEROS) * repeats


def wrapped(magic, codec, body):
    if magic == 2:
        checked = batch(b"a", codec=codec)[21:61] + body
        return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    no_key = struct.pack(">ii", -1, len(body))
    checked = bytes([magic, CODECS.index(codec)]) + bytes(8 * magic) + no_key + body
    return struct.pack(">qiI", 0, len(checked) + 4, zlib.crc32(checked)) + checked


def peak_mib(broker):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{broker.pid}/status").read_text())[1]) >> 10
    )


def test_every_codec_in_every_format_stops_at_the_limit(own_lab, subtests):
    broker = own_lab.broker({"message.max.bytes": 60 * MIB})
    with broker.connect() as client:
        topic = client.create_topic()
        for codec in CODECS[1:]:
            # snappy cannot pack more than 22 to 1.
            body = packed(codec, (3 if codec == "snappy" else 16) * LIMIT_MIB)
            for magic in [2] if codec == "zstd" else [0, 1, 2]:
                with subtests.test(codec=codec, magic=magic):
                    version = 11 if magic == 2 else 2
                    result = client.produce(topic, wrapped(magic, codec, body), version=version)
                    assert result.error_code == Code.INVALID_RECORD
                    assert magic < 2 or "inflate" in result.error_message
                    assert peak_mib(broker) < 2.5 * LIMIT_MIB
        assert client.write(topic, b"first") == 0
