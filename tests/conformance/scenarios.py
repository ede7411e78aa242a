"""The faults that every client must come through. Each docstring is a row of docs/other-languages.md.

A command such as `stage.put` only begins the call, and the next `stage.expect` waits for its outcome.
"""

import itertools
import random
import time

from tests.conformance.driver import Error, Failed, Message
from tests.conformance.stage import url_of
from tests.support.environment import frozen

SCENARIOS = {}

SHORT_MS = 1000
UNREACHABLE, OUTCOME_UNKNOWN, LEASE_LOST = Error("unreachable"), Error("outcome_unknown"), Error("lease_lost")
# The transfer takes 5 s, which is over twice the timeout.
SLOW_LINK_LIMITS = {"timeout_ms": 2000, "silence_ms": 1500}
SLOW_BYTES_PER_S = 60_000
LARGE_BODY = random.Random(0).randbytes(300_000)


def scenario(function):
    SCENARIOS[function.__name__.replace("_", "-")] = function
    return function


def take_one(stage):
    message = stage.store(b"job")
    stage.take()
    stage.expect(message)
    return message


def expect_put_once(stage, body, *earlier):
    message = Message(stage.expect_id(), body)
    stage.expect_stored(*earlier, message)
    return message


@scenario
def bodies(stage):
    """Empty, binary and text bodies pass both ways, byte for byte"""
    stage.connect_client()
    for body in b"", bytes(range(256)), b"\xff\x00", "\ufeffh\u00e9llo \U0001f600".encode():
        stage.put(body)
        message = expect_put_once(stage, body)
        stage.take()
        stage.expect(message)
        stage.ack(message)
        stage.expect(None)
    for body in b"\xc3\x28", "\ufeffa str \u2709":
        message = stage.store(body)
        stage.pop()
        stage.expect(message)
    stage.expect_stored()


def put_through_a_crash(stage, hold):
    stage.connect_client()
    stage.restart(hold(stage.put, b"in doubt"))
    expect_put_once(stage, b"in doubt")


def ack_through_a_crash(stage, hold):
    stage.connect_client()
    stage.restart(hold(stage.ack, take_one(stage)))
    stage.expect(None)
    stage.expect_stored()


@scenario
def put_crash_before_commit(stage):
    """The daemon is killed before it has a put, and returns. The put is stored once"""
    put_through_a_crash(stage, stage.hold_request)


@scenario
def put_crash_after_commit(stage):
    """It is killed between a put's commit and the reply. The put is stored once, and gives that id"""
    put_through_a_crash(stage, stage.hold_reply)


@scenario
def ack_crash_before_commit(stage):
    """It is killed before it has an ack. The ack succeeds, and the message is gone"""
    ack_through_a_crash(stage, stage.hold_request)


@scenario
def ack_crash_after_commit(stage):
    """It is killed between an ack's commit and the reply. The ack succeeds, with no `lease_lost`"""
    ack_through_a_crash(stage, stage.hold_reply)


@scenario
def pop_reply_lost(stage):
    """The reply to a pop is lost. The pop gives `outcome_unknown`, and is not sent again"""
    stage.connect_client()
    _, second = stage.store(b"first"), stage.store(b"second")
    stage.hold_reply(stage.pop).cut()
    stage.expect(OUTCOME_UNKNOWN)
    stage.pop()
    stage.expect(second)


@scenario
def reply_cut(stage):
    """The connection ends after each byte of a put's reply in turn. Each put is stored once"""
    stage.connect_client()
    stored = []
    for after_bytes in itertools.count():
        hold = stage.hold_reply(stage.put, b"cut")
        hold.cut(after_bytes)
        stored.append(expect_put_once(stage, b"cut", *stored))
        if after_bytes >= len(hold.frame) - 1:
            break


@scenario
def reply_in_single_bytes(stage):
    """A reply arrives one byte at a time, and is read whole"""
    stage.connect_client()
    stage.relay.bytes_per_s = 50  # The relay sends 50 pieces a second.
    stage.take()
    stage.expect(None)


@scenario
def down(stage):
    """Nothing listens. A put gives `unreachable` in time"""
    stage.start_client(url_of(stage.unused_port()), timeout_ms=SHORT_MS)
    stage.put(b"never sent")
    stage.expect(UNREACHABLE)


@scenario
def down_after_commit(stage):
    """The daemon dies with a put unanswered, and stays down. That gives `outcome_unknown` in time, and the
    next put `unreachable`. Once it is back, the client works again"""
    stage.connect_client(timeout_ms=SHORT_MS)
    with stage.crashed(stage.hold_reply(stage.put, b"sent")):
        stage.expect(OUTCOME_UNKNOWN)
        stage.put(b"never sent")
        stage.expect(UNREACHABLE)
    stage.until_answered(lambda: stage.put(b"back"))
    stage.expect_id()
    if [it.body for it in stage.stored() if it.body != b"back"] != [b"sent"]:
        raise Failed("a put was stored after the client had given it up")


@scenario
def frozen_late_reply(stage):
    """The daemon is stopped with a put unanswered, which gives `outcome_unknown` in time. Its late reply is
    not taken for that of the next put"""
    stage.connect_client(timeout_ms=SHORT_MS)
    hold = stage.hold_request(stage.put, b"late")
    with frozen(stage.daemon):
        hold.pass_on()
        stage.expect(OUTCOME_UNKNOWN)
        stage.put(b"next")
    if isinstance(stage.outcome(), Error):
        stage.until_answered(lambda: stage.put(b"next"))
    if Message(id_ := stage.expect_id(), b"next") not in stage.stored():
        raise Failed(f"the next put gave the id {id_}, which is not its own")


@scenario
def quiet_wait(stage):
    """A take waits on an empty queue for over twice the timeout, and gets the message that then comes"""
    stage.connect_client(timeout_ms=SHORT_MS)
    stage.begin_long_wait()
    time.sleep(2.2 * SHORT_MS / 1000)  # Here the passing of time is the fault.
    stage.expect(stage.store(b"at last"))


@scenario
def frozen_in_long_wait(stage):
    """The daemon is stopped while a take waits for ten minutes. The take gives `unreachable` in time"""
    stage.connect_client(timeout_ms=SHORT_MS, silence_ms=SHORT_MS)
    stage.begin_long_wait()
    with frozen(stage.daemon):
        stage.expect(UNREACHABLE)


@scenario
def frozen_first_address(stage):
    """The first of two addresses accepts connections and never answers. A put goes to the second"""
    first, second = stage.rig.other_daemon, stage.daemon
    with frozen(first):
        stage.start_client(url_of(first.port, second.port), silence_ms=SHORT_MS)
        stage.put(b"job")
        expect_put_once(stage, b"job")


@scenario
def slow_upload(stage):
    """A proxy accepts a large put at once, and passes it on for over twice the timeout. The put succeeds"""
    stage.connect_client(**SLOW_LINK_LIMITS)
    stage.relay.bytes_per_s = SLOW_BYTES_PER_S
    stage.put(LARGE_BODY)
    expect_put_once(stage, LARGE_BODY)


@scenario
def slow_download(stage):
    """The reply to a pop keeps arriving for over twice the timeout. The pop succeeds"""
    stage.connect_client(**SLOW_LINK_LIMITS)
    message = stage.store(LARGE_BODY)
    stage.relay.bytes_per_s = SLOW_BYTES_PER_S
    stage.pop()
    stage.expect(message)


@scenario
def changed_log(stage):
    """The address comes to serve another log. An old message's ack gives `lease_lost` and is not sent there,
    whether it is a resend or follows a newer take"""

    def expect_kept_back():
        stage.outcome()
        if stage.relay.requests["ack"] > 1:
            raise Failed("the lease of one log was sent to another, where its number may be someone else's")
        stage.expect(LEASE_LOST)

    stage.connect_client()
    in_doubt, older = take_one(stage), take_one(stage)
    hold = stage.hold_request(stage.ack, in_doubt)
    stage.serve_from(stage.rig.other_daemon)
    hold.cut()
    stage.relay.cut()
    expect_kept_back()
    while (newer := stage.store(b"newer")).id == older.id:  # The driver tells messages apart by id.
        stage.call("purge", state="all")
    stage.take()
    stage.expect(newer)
    stage.ack(older)
    expect_kept_back()
    stage.ack(newer)
    stage.expect(None)


@scenario
def standby_names_leader(stage):
    """The only address is a standby's. A pop follows its `not_leader` to the leader"""
    standby = stage.start_standby_pair()
    message = stage.store(b"job")
    stage.start_client(url_of(standby.port))
    stage.pop()
    stage.expect(message)


@scenario
def takeover_after_commit(stage):
    """The leader is killed between a put's commit and the reply. The standby gives that id, and a lease
    from before still holds"""
    standby = stage.start_standby_pair()
    stage.connect_client(url_of(stage.relay.port, standby.port))
    held = take_one(stage)
    stage.kill(stage.hold_reply(stage.put, b"in doubt"))
    stage.await_takeover(standby)
    message = expect_put_once(stage, b"in doubt", held)
    stage.ack(held)
    stage.expect(None)
    stage.expect_stored(message)


@scenario
def takeover_in_long_wait(stage):
    """The leader is stopped while a take waits for ten minutes. The take gets a message from the standby"""
    standby = stage.start_standby_pair()
    stage.connect_client(url_of(stage.relay.port, standby.port), silence_ms=SHORT_MS)
    stage.begin_long_wait()
    with frozen(stage.daemon):
        stage.await_takeover(standby)
        stage.expect(stage.store(b"at last"))
