"""The last frame: an idle log vouches for it, and what a start cuts off is kept and logged."""

import pytest

from qd.records.frame import HEADER_BYTES
from qd.records.position import extent_of
from qd.store.tail import MOST_COPIES
from tests.store.rig import Rig
from tests.store.test_damage import start_or_refusal

BODY = b"the last body " * 500


def copies(rig):
    return {name: data for name, data in rig.medium.contents().items() if name.startswith("cut-off-")}


def zero_in_last_frame(rig, at, length):
    """Kill the daemon, do the damage, and return what is left of the frame."""
    name, start, end = rig.last_frame()
    rig.kill()
    rig.medium.files[name].write(start + at, bytes(length))
    return rig.medium.contents()[name][start:end]


def churn(rig):
    """Yield after each step, until the segment in use is a recycled one."""
    while extent_of(rig.process.writer.batch.position) < 9:
        rig.call("put", queue="passing", body=b"old" * 700)
        yield rig.call("pop", queue="passing")


def test_an_idle_log_vouches_for_its_end_once(rig):
    rig.call("put", queue="q", body="the last")
    for _ in range(2):
        rig.pass_time(1001)
    contents, (name, *_) = rig.medium.contents(), rig.last_frame()
    assert name in start_or_refusal(contents | {name: contents[name].replace(b"the last", b"the lost")})
    for _ in range(5):
        rig.pass_time(60_000)
    assert rig.medium.contents() == contents


def test_a_busy_log_leaves_its_manifest_alone(rig):
    before = rig.medium.contents()["manifest-a"]
    for _ in range(10):
        rig.call("put", queue="q", body="steady")
        rig.pass_time(600)
    assert rig.medium.contents()["manifest-a"] == before


@pytest.mark.parametrize(("at", "length"), [(200, 10), (0, 1), (0, HEADER_BYTES)])
@pytest.mark.parametrize("recycled", [False, True])
def test_what_a_start_cuts_off_is_kept_and_logged_once(rig, at, length, recycled, caplog):
    if recycled:
        list(churn(rig))
    rig.call("put", queue="q", body="first")
    rig.call("put", queue="q", body=BODY)
    frame = zero_in_last_frame(rig, at, length)
    assert rig.start().start().bodies() == ["first"]
    ((name, kept),) = copies(rig).items()
    assert kept.startswith(frame.rstrip(b"\0")) and caplog.text.count(name) == 1


def test_a_frame_whose_whole_first_block_is_gone_is_kept(rig):
    rig.call("put", queue="q", body=BODY)
    zero_in_last_frame(rig, 0, 4096)
    (kept,) = copies(rig.start()).values()
    assert BODY[-1000:] in kept


def test_only_the_latest_copies_are_kept(rig):
    for number in range(MOST_COPIES + 3):
        rig.call("put", queue="q", body=f"<{number}>")
        zero_in_last_frame(rig, 0, 1)
        rig.start()
    kept = b"".join(copies(rig).values())
    assert len(copies(rig)) == MOST_COPIES and b"<2>" not in kept and b"<3>" in kept


def test_a_start_with_no_free_byte_says_that_it_kept_no_copy(rig, caplog):
    rig.call("put", queue="q", body="first")
    rig.call("put", queue="q", body=BODY)
    zero_in_last_frame(rig, 200, 10)
    rig.medium.capacity = rig.medium.used_bytes()
    assert rig.start().bodies() == ["first"]
    assert not copies(rig) and "no room to keep" in caplog.text


def test_padding_and_a_recycled_segments_old_bytes_are_no_cause_for_a_warning(rig, caplog):
    for _ in churn(rig):
        Rig(rig.medium.contents()).start().kill()
    assert not caplog.records
