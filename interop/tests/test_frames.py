"""A malformed, oversized or lying frame costs its own connection, and nothing else."""

import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from harness.connection import framed, request
from harness.schema import varint
from harness.wait import until

MIB = 1 << 20
METADATA_V1 = request("Metadata", 1).removesuffix(struct.pack(">i", 0))
METADATA_V12 = request("Metadata", 12)[:-4]
PRODUCE_V7 = request(
    "Produce", 7, acks=1, topic_data=[{"name": "t", "partition_data": [{}]}]
).removesuffix(struct.pack(">i", 0))

BAD_FRAMES = {
    "negative size": struct.pack(">i", -2),
    "above socket.request.max.bytes": struct.pack(">i", 100 * MIB + 1),
    "an HTTP request": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "empty": framed(b""),
    "half a header": framed(METADATA_V1[:6]),
    "unknown key": framed(struct.pack(">hhih", 999, 0, 1, -1)),
    "client id longer than the frame": framed(struct.pack(">hhih", 3, 1, 1, 30_000)),
    "no body": framed(METADATA_V1),
    "two billion topics": framed(METADATA_V1 + struct.pack(">i", 2**31 - 1)),
    "two billion topics, compact": framed(METADATA_V12 + varint(2**31 - 1)),
    "a varint without end": framed(METADATA_V12 + b"\xff" * 20),
    "a name longer than the frame": framed(METADATA_V1 + struct.pack(">ih", 1, 30_000)),
    "records longer than the frame": framed(PRODUCE_V7 + struct.pack(">i", 2**31 - 1)),
}


@pytest.mark.parametrize("fault", BAD_FRAMES)
def test_a_bad_frame_closes_only_its_connection(broker, client, topic, fault):
    with broker.connect() as offender:
        offender.socket.sendall(BAD_FRAMES[fault])
        assert offender.hangs_up()
    assert client.write(topic, b"still served") == 0


def test_a_request_may_arrive_a_byte_at_a_time(client):
    for byte in framed(request("ApiVersions", 0, 77)):
        client.socket.sendall(bytes([byte]))
    assert not client.hangs_up()


def descriptors(broker):
    names = {}
    for link in Path(f"/proc/{broker.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            names[int(link.name)] = link.readlink()
    return names


@pytest.mark.zooka_only
def test_a_frame_reserves_no_memory_for_what_it_claims(broker, client, topic):
    process = psutil.Process(broker.pid)
    before = process.memory_info()
    with ExitStack() as stack:
        liars = [stack.enter_context(broker.connect()) for _ in range(100)]
        for liar in liars:
            # The answer to the first request shows that the broker has seen the claim behind it.
            liar.socket.sendall(
                framed(request("ApiVersions", 0)) + struct.pack(">i", 90 * MIB) + PRODUCE_V7
            )
        assert not any(liar.hangs_up() for liar in liars)
        assert client.write(topic, b"still served") == 0
        during = process.memory_info()
        ports = {liar.socket.getsockname()[1] for liar in liars}
        accepted = [each for each in process.net_connections() if each.laddr.port == broker.port]
        numbers = {each.fd for each in accepted if each.raddr and each.raddr.port in ports}
        theirs = {name for fd, name in descriptors(broker).items() if fd in numbers}
        assert len(theirs) == len(liars)
    # The claims add up to 9,000 MiB. An allocator takes address space a gigabyte at a time.
    assert during.rss - before.rss < 100 * MIB
    assert during.vms - before.vms < 3000 * MIB
    # A count would not do, since the shared broker opens other files meanwhile.
    until(lambda: theirs.isdisjoint(descriptors(broker).values()), "the sockets to be released")
