import re
import subprocess
import sys

from tests.worker.processes import ROOT

USES = """
import uuid
from typing import Any, assert_type

from qd_client import Client
from qd_client.worker import Handle, Task, Worker, current_job

worker = Worker("jobs")
photo = uuid.uuid4()

@worker.task("resize", version=1, max_attempts=5)
def resize(photo: uuid.UUID, width: int = 200) -> bytes:
    return b""

@worker.task("count", keep=60, time_limit=5)
async def count(*, self: str, client: int = 0) -> int:
    return 0

@worker.task("purge", cron="@daily", tz="Asia/Tokyo", overlap="skip", args={"days": 30})
def purge(days: int) -> None:
    pass

async def good(client: Client) -> None:
    assert_type(resize(photo), bytes)
    assert_type(await count(self=""), int)
    assert_type(resize.enqueue(photo, width=64).result(timeout=30), bytes)
    assert_type(resize.options(tenant="a").options(client=client.atomic()).enqueue(photo), Handle[bytes])
    assert_type(count.enqueue(self="", client=1).result(), int)
    assert_type(await (await count.enqueue_async(self="")).result_async(), int)
    assert_type(resize.enqueue_many(resize.prepare(photo, it) for it in (1, 2)), list[Handle[bytes]])
    assert_type(resize.handle("jobs", 1).result(), bytes)
    assert_type(Handle("jobs", 1).result(), Any)
    with client.flow("photos") as flow:
        part = assert_type(flow.add(resize, photo), Handle[bytes])
        assert_type(flow.add(count.prepare(self=""), after=[part, flow.add("q", json=1), 7]), Handle[int])
    assert_type(next(current_job().results(resize)), bytes)
    assert_type(await anext(current_job().results_async(count)), int)
    assert_type(next(current_job().inputs()).value(list[int]), list[int])
    named: Task[..., bytes] = resize

async def bad() -> None:
    resize("photo")  # arg-type
    resize.enqueue("photo")  # arg-type
    resize.enqueue()  # call-arg
    resize.options(delay=5).enqueue(photo, height=1)  # call-arg
    resize.options(dealy=5)  # call-arg
    resize.options(delay="5")  # arg-type
    resize.options(tenant=7)  # arg-type
    await count.enqueue_async(self=1)  # arg-type
    resize.enqueue_many([resize.prepare(photo, "wide")])  # arg-type
    resize.enqueue_many([count.prepare(self="")])  # list-item
    text: str = resize.enqueue(photo).result()  # assignment
    worker.task("other", max_attempts="5")  # arg-type
    worker.task("other", every="5m")  # arg-type
    worker.job("other", cron="@daily", missed="all")  # arg-type
    purge.options(cron="@daily")  # call-arg
"""


def test_mypy_accepts_good_uses_and_names_each_bad_one(tmp_path):
    (tmp_path / "uses.py").write_text(USES)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "uses.py"]
    environment = {"MYPYPATH": str(ROOT / "client")}
    output = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    found = re.findall(r"^uses.py:(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = enumerate(USES.splitlines(), 1)
    assert found == [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line], output
