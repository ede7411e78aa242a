"""TLS, client certificates, IPv6 and Unix sockets, with each client and a token."""

import re
import socket
import ssl
import stat
import subprocess
import sys
import urllib.request

import pytest
import trustme
from click.testing import CliRunner

from qd.cli import main
from qd.errors import Fatal
from qd.server.tls import server_context
from qd_client import Client, QdError
from tests.languages.node import run_node
from tests.support.guarded import Guarded
from tests.web.http import http_of


def certify(folder):
    """Write a new authority, and certificates from it for the daemon and a client."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, hosts in ("server", ["127.0.0.1", "::1"]), ("client", ["client.example"]):
        issued = authority.issue_cert(*hosts)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def tls_flags(folder):
    return "--tls-cert", str(folder / "server.pem"), "--tls-key", str(folder / "server.key")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def daemons(tmp_path_factory, files):
    ipv6 = ["--listen", "[::1]:0"] * has_ipv6()
    with (
        Guarded(tmp_path_factory.mktemp("plain"), *ipv6) as plain,
        Guarded(tmp_path_factory.mktemp("tls"), *tls_flags(files), *ipv6, f"--listen={files}/s") as tls,
        Guarded(
            tmp_path_factory.mktemp("mutual"), *tls_flags(files), f"--tls-client-ca={files}/ca.pem"
        ) as both,
    ):
        yield {"plain": plain, "tls": tls, "mutual": both}


@pytest.fixture(params=["IPv6", "Unix", "TLS", "TLS on IPv6", "client certificate"])
def route(request, daemons, files):
    """A URL and a token."""
    if "IPv6" in request.param and not has_ipv6():
        pytest.skip("needs IPv6 on loopback")
    name, pattern, query = {
        "IPv6": ("plain", r"qd://\[::1\]:\d+", ""),
        "Unix": ("tls", r"qd\+unix://\S+", ""),
        "TLS": ("tls", r"qds://127.0.0.1:\d+", "?ca={0}/ca.pem"),
        "TLS on IPv6": ("tls", r"qds://\[::1\]:\d+", "?ca={0}/ca.pem"),
        "client certificate": (
            "mutual",
            r"qds://[\d.:]+",
            "?ca={0}/ca.pem&cert={0}/client.pem&key={0}/client.key",
        ),
    }[request.param]
    return re.search(pattern, daemons[name].log)[0] + query.format(files), daemons[name].secrets["admin"]


def test_python_client(route):
    url, token = route
    body = bytes(range(256)) * 4096
    with Client(url, token=token) as client:
        client.put("mine.python", body)
        with client.take("mine.python") as message:
            assert message.body == body
        with pytest.raises(QdError, match="lacks the right"):
            client.put("theirs", body)


def test_node_client(route):
    script = """
        const client = new Client();
        await client.put("mine.node", "é");
        const message = await client.take("mine.node");
        await message.ack();
        print(message.body);
        print(await client.put("theirs", "").catch((error) => error.code));
        await client.close();
    """
    assert run_node(script, QD_URL=route[0], QD_TOKEN=route[1]) == ["é", "forbidden"]


def test_command_line(route):
    def qd(*words, token=route[1]):
        return CliRunner().invoke(main, [*words, "--url", route[0]], env={"QD_TOKEN": token})

    assert qd("put", "mine.cli", "x").exit_code == 0
    refused = qd("pop", "mine.cli", token=None)
    assert (refused.exit_code, "requires a token" in refused.stderr) == (1, True)
    assert qd("pop", "mine.cli").stdout.strip() == "x"


def reaches(url, daemon):
    with Client(url, token=daemon.secrets["root"], retry_for=0) as client:
        try:
            return client.call("ping") == {}
        except QdError:
            return False


def test_wrong_side_of_tls_is_refused_and_the_daemon_goes_on(daemons, files, tmp_path):
    tls, mutual, other = daemons["tls"], daemons["mutual"], certify(tmp_path)
    assert not reaches(f"qd://127.0.0.1:{tls.port}", tls)
    assert not reaches(f"{tls.url}?ca={other}/ca.pem", tls)
    assert not reaches(f"{mutual.url}?ca={files}/ca.pem", mutual)
    with_certificate = f"{mutual.url}?ca={files}/ca.pem&cert={{0}}/client.pem&key={{0}}/client.key"
    assert not reaches(with_certificate.format(other), mutual)
    assert reaches(with_certificate.format(files), mutual)
    assert "Traceback" not in tls.log + mutual.log


def https_health(daemon, context):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(0, context)
    )
    with opener.open(f"https://127.0.0.1:{http_of(daemon).port}/health", timeout=30) as response:
        return response.status


def test_http_has_the_same_tls(daemons, files):
    context = ssl.create_default_context(cafile=files / "ca.pem")
    assert https_health(daemons["tls"], context) == 200
    with pytest.raises(OSError):
        https_health(daemons["mutual"], context)
    context.load_cert_chain(files / "client.pem", files / "client.key")
    assert https_health(daemons["mutual"], context) == 200


def test_reload_replaces_the_certificate_for_new_connections(tmp_path):
    old = ssl.create_default_context(cafile=certify(tmp_path) / "ca.pem")
    with (
        Guarded(tmp_path, *tls_flags(tmp_path)) as daemon,
        Client(daemon.url, token=daemon.secrets["root"], ssl=old, retry_for=0) as staying,
    ):
        (tmp_path / "server.key").write_text("half written")
        daemon.reload("the old certificates stay in force")
        assert staying.call("ping") == {}
        certify(tmp_path)
        daemon.reload("reloaded the certificates")
        assert reaches(f"{daemon.url}?ca={tmp_path}/ca.pem", daemon)
        assert https_health(daemon, ssl.create_default_context(cafile=tmp_path / "ca.pem")) == 200
        assert staying.call("ping") == {}
        assert daemon.stop() == 0


def test_a_stop_ends_handshakes_that_are_under_way(tmp_path, files):
    with (
        Guarded(tmp_path, *tls_flags(files)) as daemon,
        socket.create_connection(("127.0.0.1", daemon.port)),
        socket.create_connection(("127.0.0.1", http_of(daemon).port)),
    ):
        # Connections are accepted in order, so the silent ones are opening once these are served.
        assert reaches(f"{daemon.url}?ca={files}/ca.pem", daemon)
        assert https_health(daemon, ssl.create_default_context(cafile=files / "ca.pem")) == 200
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (("server.pem", "client.key", None), "mismatch"),
        (("server.pem", None, None), "no --tls-key"),
        (("absent.pem", "server.key", None), "absent.pem.*No such file"),
        (("server.pem", "server.key", "client.key"), "authority .*client.key"),
    ],
)
def test_unusable_certificate_is_named(files, names, cause):
    with pytest.raises(Fatal, match=cause):
        server_context(*(name and files / name for name in names))


def test_socket_is_private_outlives_a_crash_and_is_not_taken_from_a_live_daemon(tmp_path):
    path = tmp_path / "s"
    with Guarded(tmp_path, "--listen", f"unix:{path}") as daemon:
        daemon.restart()
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        command = [sys.executable, "-m", "qd", "serve", "--data", tmp_path / "second", "--listen", path]
        assert "in use" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
        assert reaches(f"qd+unix://{path}", daemon)
        assert (daemon.stop(), path.exists()) == (0, False)
