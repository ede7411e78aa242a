"""Data that a release stored opens whole in every later one."""

import json
import shutil
import struct
import zlib
from pathlib import Path

import msgpack
import pytest

import qd
from qd.records.position import position_at
from qd.records.schema import FORMAT_VERSION, RECORDS
from qd.store import manifest
from qd.store.segments import Segments
from tests.golden.make import RECEIPT, contents
from tests.support.harness import Harness
from tests.support.memory_disk import MemoryDisk

HERE = Path(__file__).parent
VERSIONS = range(1, FORMAT_VERSION + 1)


def disk_of(version):
    disk = MemoryDisk()
    disk.files = {path.name: bytearray(path.read_bytes()) for path in (HERE / f"format-{version}").iterdir()}
    return disk


def holds(found, expected):
    """Later releases may add keys."""
    if isinstance(expected, dict):
        return all(key in found and holds(found[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(found) == len(expected) and all(map(holds, found, expected))
    return found == expected


@pytest.mark.parametrize("version", VERSIONS)
def test_a_golden_directory_opens_whole(version):
    harness = Harness(disk_of(version))
    expected = json.loads((HERE / f"format-{version}.json").read_text())
    found = contents(harness)
    assert found.keys() == expected.keys() >= {"in-checkpoint", "in-records"}
    assert holds(found, expected)
    for queue in "in-checkpoint", "in-records":
        assert [it["body"] for it in found[queue]["ready"][:3]] == ["first", "second", "third"]
        assert [it["error"] for it in found[queue]["dead"]] == ["gave up for good"] * 2
        assert harness.call("put", queue=queue, body="again", key="remembered")["duplicate"]
        assert "duplicate" not in harness.call("put", queue=queue, body="again", key="forgotten")
    assert harness.call("ack", lease=0, all=True, once=[b"in-records", 1, 1]) == {"count": 1}
    harness.close()


@pytest.mark.parametrize("version", VERSIONS)
def test_a_golden_directory_opens_from_real_files(version, tmp_path):
    with qd.open(shutil.copytree(HERE / f"format-{version}", tmp_path / "data")) as queues:
        assert queues.take("in-checkpoint").body == queues.take("in-records").body == "first"


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_a_golden_directory_has_its_outgoing_batches_and_receipts(version):
    harness = Harness(disk_of(version))
    for queue in "in-checkpoint-outgoing", "in-records-outgoing":
        batch = harness.call("take", queue=queue, forward="another")
        assert batch["holder"] == "a forwarder"
        assert [it["body"] for it in batch["messages"]] == ["head", "member", "not due"]
        standing = harness.call("put", queue=queue, messages=[], receipt=RECEIPT)["receipt"]
        assert standing == {"forwarder": 2**53 - 1, "batch": 7, "last": 2}
    harness.close()


def test_the_newest_golden_directory_has_every_kind_of_record():
    disk = disk_of(FORMAT_VERSION)
    found = manifest.read(disk)[0]
    frames = Segments(disk, found.log_id).chain(found.checkpoint.start, found.segments)
    records = [record for frame in frames for record in frame.records()]
    kinds = {record[0] for record in records} | {
        it[0] for record in records if record[0] == "atomic" for it in record[1]
    }
    # A move is always followed by a checkpoint, and a burial needs damage.
    assert RECORDS.keys() - kinds == {"move", "move_attachment", "move_schedule", "bury"}


def test_a_frame_is_laid_out_as_the_storage_page_says():
    """Decodes a put with nothing but docs/storage.md."""
    harness = Harness()
    position = harness.writer.batch.position
    harness.call("put", queue="mail", bodies=[b"hello", "wörld"], headers={"a": "b"})
    harness.close()
    file = bytes(harness.disk.files["0000000001.log"])
    log_id = bytes(range(16))
    label = struct.pack(">10sI16sI", b"qd segment", FORMAT_VERSION, log_id, 1)
    assert file[:38] == label + struct.pack(">I", zlib.crc32(label))

    frame = file[position - position_at(1, 0) :]
    magic, at, durable, epoch, _, parcel_bytes, record_bytes, *checksums = struct.unpack_from(
        ">4sQQ7I", frame
    )
    assert (magic, at, durable, epoch) == (b"qdF1", position, position, 1)
    parcel, records = frame[48:][:parcel_bytes], frame[48 + parcel_bytes :][:record_bytes]
    assert checksums == [
        zlib.crc32(parcel[:4]),
        zlib.crc32(records),
        zlib.crc32(frame[:44], zlib.crc32(log_id)),
    ]

    at += 48
    label, bodies = msgpack.packb(["mail", 1, harness.wall_ms, {"a": "b"}]), [b"hello", "wörld".encode()]
    table = struct.pack("<4I2B", 5, 6, *map(zlib.crc32, bodies), 0, 1)
    head = struct.pack("<3I", parcel_bytes, len(label), 2) + label + table
    assert parcel == struct.pack("<I", zlib.crc32(head, (at ^ at >> 32) % 2**32)) + head + b"".join(bodies)
    stored = [2, 11, struct.pack("<2I", 5, 6), at, parcel_bytes, len(label)]
    assert msgpack.unpackb(records) == [["put", "mail", 1, harness.wall_ms, stored, None]]
