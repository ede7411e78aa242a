"""An outgoing batch and a receipt through restarts, compaction, backup and repair, in both stores."""

from contextlib import closing, contextmanager

import pytest

from qd.testing import Daemon
from qd_client import Client
from tests.protocol.helpers import Queue, bodies
from tests.protocol.test_forwarding import STANDING, drained, receive, send_out
from tests.support.command import Qd
from tests.support.postgres import new_log_name
from tests.support.wire import Wire
from tests.tools.rig import opened

FAR_OFF_MS = 9 * 10**12
qd = Qd(None)


@contextmanager
def queue_of(daemon):
    with Client(daemon.url) as client:
        client.call("stats")  # It waits for a daemon on PostgreSQL to take over.
    with Wire(daemon.port) as link:
        yield Queue(link, "jobs")


def hold_and_receive(queue):
    """The head of the group is the youngest by id, so that an order by id would show."""
    queue.fill("bc", group="g", at_ms=FAR_OFF_MS)
    queue.put("a", group="g")
    for message in queue.peek(state="delayed", max=9)["messages"]:
        queue.reschedule(id=message["id"], delay_ms=0)
    queue.put("later", at_ms=FAR_OFF_MS)
    batch = send_out(queue)
    assert bodies(batch) == ["a", "b", "c", "later"]
    queue.put("d", group="g")
    receive(queue, "e")
    return batch


def check_given_back(queue):
    assert receive(queue, "e")["receipt"] == STANDING
    assert queue.counts() == {"ready": 5, "blocked": 3, "delayed": 1}
    assert queue.peek(state="delayed")["messages"][0]["due_at_ms"] == FAR_OFF_MS
    assert drained(queue) == "abcde"


@pytest.mark.parametrize("store", ["files", "postgres"])
def test_both_survive_a_restart_and_a_compaction(store, request, tmp_path):
    flags = (
        ("--store", request.getfixturevalue("cluster").url, "--log", new_log_name())
        if store != "files"
        else ()
    )
    with Daemon(tmp_path / "data", *flags) as daemon:
        with queue_of(daemon) as queue:
            batch = hold_and_receive(queue)
        for _ in range(2):
            # The takeover after a kill would take seconds.
            daemon.stop() if flags else daemon.kill()
            daemon.start()
            with queue_of(daemon) as queue:
                assert send_out(queue, holder="another run") == batch
                assert receive(queue, "e")["receipt"] == STANDING
                queue.link.call("compact")
        with queue_of(daemon) as queue:
            queue.settle("release", batch)
            check_given_back(queue)


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_restore_and_a_repair_give_the_batch_back_and_keep_the_receipt(
    own_daemon, tmp_path, is_checkpointed
):
    with queue_of(own_daemon) as queue:
        hold_and_receive(queue)
        if is_checkpointed:
            queue.link.call("compact")
    qd("backup", tmp_path / "backup.qd", "--url", own_daemon.url)
    own_daemon.stop()
    qd("verify", tmp_path / "data")
    qd("restore", tmp_path / "backup.qd", "--data", tmp_path / "restored")
    qd("repair", tmp_path / "data", tmp_path / "repaired")
    for name in "restored", "repaired":
        with closing(opened(tmp_path / name)) as copy:
            check_given_back(Queue(copy, "jobs"))
