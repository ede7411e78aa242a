"""The webhook sender of guide.md, as printed, against receivers on this machine."""

import json
import shlex
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from qd_client.worker import GiveUp, Retry
from tests.support.environment import eventually
from tests.worker.processes import counts, examples

(SENDER,) = [code for code in examples("guide.md") if "Retry-After" in code]
(COMMANDS,) = [code for code in examples("guide.md") if "webhooks:worker" in code]


class Arrival(NamedTuple):
    customer: str
    event: str
    at: float


class Receivers(ThreadingHTTPServer):
    """The path names the customer. `answers` has a function for each that does not just answer 204."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.arrivals, self.answers = [], {}

    def url(self, customer):
        return f"http://127.0.0.1:{self.server_port}/{customer}"

    def of(self, customer):
        return [arrival for arrival in self.arrivals if arrival.customer == customer]


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, customer = self.rfile.read(int(self.headers["Content-Length"])), self.path[1:]
        self.server.arrivals.append(Arrival(customer, json.loads(body)["event"], time.time()))
        status, headers = self.server.answers.get(customer, lambda: (204, {}))()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receivers():
    with Receivers() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def recipe():
    exec(SENDER, names := {"__name__": "webhooks"})
    return names


def test_a_flood_a_slow_receiver_and_a_429_delay_nobody_else(qd_daemon, qd_client, processes, receivers):
    events = {"noisy": 100, "slow": 10, "throttled": 10, "quiet": 1}
    has_recovered, both_refusals, refusals_end_at = threading.Event(), threading.Barrier(2), []

    def slow():
        has_recovered.wait(60)
        return 204, {}

    def throttled():
        if len(refusals_end_at) == 2:
            return 204, {}
        both_refusals.wait(30)  # No request is under way, then, when the first 429 leaves.
        refusals_end_at.append(time.time() + 2)
        return 429, {"Retry-After": "2"}

    receivers.answers |= {"slow": slow, "throttled": throttled}
    (processes.directory / "webhooks.py").write_text(SENDER)
    configure, run_worker = map(shlex.split, COMMANDS.splitlines())
    assert processes.start(*configure, QD_URL=qd_daemon.url).wait(30) == 0
    qd_client.configure("webhooks", keep=600)
    for customer, count in events.items():
        arguments = customer, receivers.url(customer), *range(count)
        assert processes.start("webhooks", *arguments, QD_URL=qd_daemon.url).wait(30) == 0
    processes.start(*run_worker, QD_URL=qd_daemon.url)

    # All the others finish while the slow receiver sits on its two slots.
    eventually(lambda: qd_client.stats("webhooks")["done"] == 111)
    assert (len(receivers.of("slow")), counts(qd_client, "webhooks")) == (2, {"ready": 8, "leased": 2})
    has_recovered.set()
    eventually(lambda: qd_client.stats("webhooks")["done"] == 121)

    jobs = list(qd_client.scan("webhooks", state="done"))
    (quiet,) = [job for job in jobs if job.tenant == "quiet"]
    assert sum(job.taken_at < quiet.taken_at for job in jobs) < len(events), "it was put last of all"
    after_the_429s = receivers.of("throttled")[2:]
    assert min(arrival.at for arrival in after_the_429s) >= max(refusals_end_at) - 0.001
    assert sorted(int(arrival.event) for arrival in after_the_429s) == list(range(10))
    assert len(receivers.arrivals) == 123
    assert {(job.outcome, job.attempt) for job in jobs} == {("acked", 1)}


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("120", 120),
        (" 120 ", 120),
        (lambda: formatdate(time.time() + 300, usegmt=True), 300),
        (lambda: time.asctime(time.gmtime(time.time() + 300)), 300),
        (lambda: time.strftime("%A, %d-%b-%y %H:%M:%S GMT", time.gmtime(time.time() + 300)), 300),
        *[(absurd, 60) for absurd in (None, "", "soon", "-5", "nan", "²", "Mon, 99 Jan 2031 00:00:00 GMT")],
        (f"Mon, 01 Jan {'9' * 30} 00:00:00 GMT", 60),
        pytest.param("9" * 5000, 3600, id="huge"),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 3600),
    ],
)
def test_any_retry_after_holds_the_customer_for_a_sane_time(recipe, receivers, client, header, seconds):
    headers = {} if header is None else {"Retry-After": header() if callable(header) else header}
    receivers.answers["acme"] = lambda: (429, headers)
    for event in "paid", "shipped":
        recipe["send"].options(tenant="acme", client=client).enqueue(receivers.url("acme"), event)
    assert recipe["worker"].drain(client) == 1
    (tenant,) = client.tenants("webhooks")
    assert tenant["hold_ends_at_ms"] / 1000 - time.time() == pytest.approx(seconds, abs=15)


@pytest.mark.parametrize("header", ["0", "Sun, 06 Nov 1994 08:49:37 GMT"])
def test_a_time_that_is_up_already_still_makes_the_sender_pause(recipe, header):
    assert recipe["seconds_to_wait"](header) == 1


@pytest.mark.parametrize("status", [302, 500])
def test_other_answers_are_retried_and_hold_nobody(recipe, receivers, client, status):
    receivers.answers["acme"] = lambda: (status, {"Location": receivers.url("elsewhere")})
    job = recipe["send"].options(tenant="acme", client=client, backoff=600).enqueue(receivers.url("acme"), "")
    with pytest.raises(Retry, match=f"answered {status}"):
        recipe["worker"].drain(client)
    assert (job.state(), job.info().attempt, client.stats("webhooks")["tenants_on_hold"]) == ("delayed", 1, 0)


def test_a_receiver_that_never_answers_fails_its_own_job_in_time(recipe, receivers, client, monkeypatch):
    monkeypatch.setitem(recipe, "TIMEOUT_S", 0.2)
    is_over = threading.Event()
    receivers.answers["acme"] = lambda: (is_over.wait(30) and 204, {})
    job = recipe["send"].options(tenant="acme", client=client, backoff=600).enqueue(receivers.url("acme"), "")
    with pytest.raises(TimeoutError):
        recipe["worker"].drain(client)
    is_over.set()
    assert (job.state(), job.info().attempt) == ("delayed", 1)


def test_a_url_of_another_kind_is_given_up(recipe, client, tmp_path):
    job = recipe["send"].options(client=client).enqueue(tmp_path.as_uri(), "paid")
    with pytest.raises(GiveUp):
        recipe["worker"].drain(client)
    assert job.state() == "dead"
