import inspect
import pickle
import subprocess
import sys

import pytest

import qd_client
from qd_client._errors import from_wire
from qd_client._wire import ReplyReader
from tests.support.wire import frame

KINDS = ["Client", "Message", "Batch", "Atomic", "Flow"]
CODES = {
    *(
        "bad_frame",
        "bad_request",
        "unknown_op",
        "unsupported_version",
        "too_large",
        "not_found",
        "lease_lost",
    ),
    *("queue_full", "disk_full", "unauthorized", "forbidden", "busy", "not_leader", "outcome_unknown"),
    "flow_cancelled",
}


def class_name(code):
    return code.title().replace("_", "")


def test_public_exports():
    others = {"MessageInfo", "Cancellation", "Failure", "NewMessage", "Published", "Stored"}
    others |= {"FlowInfo", "Member", "MemberInfo", "Shards", "AsyncShards"}
    others |= {"QdError", "Unreachable", "ClientClosed", "Duplicate", "ResultLost"}
    others |= {"CannotForward", "Forwarded", "forward", "forward_async"}
    expected = {*KINDS, *("Async" + kind for kind in KINDS), *map(class_name, CODES), *others}
    assert {getattr(qd_client, name).__name__ for name in qd_client.__all__} == expected


def test_each_code_has_its_exception_which_can_cross_processes():
    for code in CODES:
        error = pickle.loads(pickle.dumps(from_wire({"code": code, "message": "why", "index": 2})))
        assert (type(error).__name__, error.code, error.message, error.index) == (
            class_name(code),
            code,
            "why",
            2,
        )


@pytest.mark.parametrize("kind", KINDS)
def test_sync_and_async_have_the_same_surface(kind):
    def surface(cls):
        return {
            name: list(inspect.signature(member).parameters.values()) if inspect.isfunction(member) else None
            for name, member in inspect.getmembers(cls)
            if name == "__init__" or not name.startswith("_")
        }

    assert surface(getattr(qd_client, kind)) == surface(getattr(qd_client, "Async" + kind))


def test_importing_loads_nothing_heavy_and_needs_nothing_of_unix():
    script = """
import os, socket, sys
del os.fork, os.register_at_fork, socket.AF_UNIX
import qd_client
qd_client.Client("qd://127.0.0.1:1")
assert not {"asyncio", "ssl", "logging", "fcntl", "qd"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_replies_are_read_however_the_stream_is_split():
    replies = [(1, None, {"a": 1}), (2, {"code": "busy"}, None), (3, None, {})]
    stream = b"".join(map(frame, replies))
    for size in range(1, len(stream) + 1):
        reader = ReplyReader()
        pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
        assert [reply for piece in pieces for reply in reader.feed(piece)] == replies
