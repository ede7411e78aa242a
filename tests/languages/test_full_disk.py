import pytest

from qd_client import Client
from tests.client.full_disk import FillableDaemon
from tests.languages.node import start_node


@pytest.fixture
def daemon(tmp_path):
    """Full, with a message that fails and then one that does not."""
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        client.configure("mail", max_attempts=1, lease=1.5)
        client.put_many("mail", ["{}", '{"to": "ada"}'])
        daemon.fill()
        yield daemon


def check_drained(daemon, errors):
    with Client(daemon.url) as client:
        assert [message.body for message in client.peek("mail", 9, state="dead")] == ["{}"]
        assert client.stats("mail")["leased"] == 0
    assert daemon.refused_takes() > 1
    assert errors.count("cannot take") == 1


@pytest.mark.parametrize(
    ("failure", "warned"),
    [
        ("throw new Error('no recipient')", True),
        ("await message.nack()", True),
        ("await assert.rejects(message.nack(), { code: 'disk_full' })", False),
    ],
)
def test_node_drains_a_full_disk(daemon, failure, warned):
    code = f"""
    const client = new Client(), stop = new AbortController();
    await client.consume("mail", async (message) => {{
      if (message.json().to) stop.abort();
      else {failure};
    }}, {{ signal: stop.signal }});
    """
    with start_node(code, QD_URL=daemon.url) as script:
        assert script.lines() == []
        assert ("returns when its lease runs out" in script.errors) == warned
        check_drained(daemon, script.errors)


def test_node_does_not_hide_a_put_that_is_refused_after_the_ack(daemon):
    code = """
    const client = new Client();
    const handler = (message) => message.ack().then(() => client.put("next", "x"));
    await assert.rejects(client.consume("mail", handler), { code: "disk_full" });
    """
    with start_node(code, QD_URL=daemon.url) as script:
        assert script.lines() == []


@pytest.mark.parametrize(
    ("ending", "warned"),
    [
        ("return 'result'", True),
        ("await assert.rejects(message.ack('result'), { code: 'disk_full' }); await message.ack()", False),
    ],
)
def test_node_acks_a_job_whose_result_finds_no_room(tmp_path, ending, warned):
    code = f"""
    const client = new Client(), stop = new AbortController();
    await client.consume("q", async (message) => {{
      stop.abort();
      await assert.rejects(message.report("half"), {{ code: "disk_full" }});
      {ending};
    }}, {{ signal: stop.signal }});
    """
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        job = client.put("q", "x", keep=60)
        daemon.fill()
        with start_node(code, QD_URL=daemon.url) as script:
            assert script.lines() == []
            assert ("acked without its result" in script.errors) == warned
        assert (client.get("q", job).outcome, client.get("q", job).result) == ("acked", None)


@pytest.mark.parametrize(("value", "is_acked"), [("5", False), ("5n", False), ("undefined", True)])
def test_node_acks_no_member_without_its_result(tmp_path, value, is_acked):
    code = f"""
    const client = new Client(), stop = new AbortController();
    await client.consume("q", () => (stop.abort(), {value}), {{ signal: stop.signal }});
    """
    with FillableDaemon(tmp_path) as daemon, Client(daemon.url) as client:
        member = client.put("q", "x", flow="f")
        daemon.fill()
        with start_node(code, QD_URL=daemon.url) as script:
            assert script.lines() == []
        assert (client.get("q", member).outcome == "acked") == is_acked
