"""The examples in docs/protocol.md are true."""

import re
import subprocess
import sys
from pathlib import Path

from tests.protocol.helpers import HOUR, Queue
from tests.support.wire import Wire

PAGE = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text(encoding="utf-8")


def test_ping_is_these_bytes(wire):
    request, reply = map(bytes.fromhex, re.findall(r"^    (00 00 .*)$", PAGE, re.MULTILINE))
    wire.socket.sendall(request)
    assert wire.socket.recv(100) == reply


def test_example_client_puts_takes_and_acks(own_daemon):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    assert "7733" in example
    command = [sys.executable, "-c", example.replace("7733", str(own_daemon.port))]
    assert subprocess.check_output(command, text=True, timeout=60) == "hello\n"
    with Wire(own_daemon.port) as link:
        assert Queue(link, "mail").stats()["done_total"] == 1


def test_every_limit_setting_and_count_is_described(wire, queue):
    in_force = queue.set_tenant("a", weight=2)
    queue.plan(every_ms=HOUR, headers={"a": "b"}, priority=1, group="g", tenant="t", ttl_ms=1, keep_ms=1)
    queue.subscribe(topic=queue.name)
    member = queue.put("b", flow=queue.name, after="flow")
    flow = wire.call("flow", name=queue.name, max=1)
    for title, names in {
        "Reading and cancelling": flow | flow["counts"] | flow["messages"][0] | queue.inputs(id=member),
        "Schedules": queue.planned(),
        "Topics": queue.subscriptions()["subscriptions"][0],
        "Limits of a tenant": in_force | queue.tenants()["tenants"][0],
        "Limits": wire.call("hello", version=1)["limits"],
        "Queue settings": queue.set(),
        "Reading": queue.stats() | wire.call("stats"),
    }.items():
        section = PAGE.partition(f"# {title}\n")[2].partition("\n#")[0]
        assert [name for name in names if f"`{name}`" not in section] == []
