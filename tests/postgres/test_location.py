"""The store's URL and libpq's options: each takes effect as in psql, or is refused by name."""

import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from qd.errors import Fatal
from qd.store.postgres.connections import Server
from qd.store.postgres.database import Uncertain
from qd.store.postgres.location import parse_location
from tests.store.log import on_a_loop
from tests.support.environment import require
from tests.support.postgres import PASSWORD, Cluster, url_of
from tests.support.proxy import Proxy

URL = "postgresql://u:secret@127.0.0.1/db"


@pytest.fixture(autouse=True)
def no_variables(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


def options_of(url):
    return dict(parse_qsl(urlsplit(parse_location(url, "default").dsn).query))


def session(url, query):
    """The row that a query gives on one of the store's connections."""
    rows = []

    @on_a_loop
    async def ask():
        connection = await Server(parse_location(url, "default")).connect()
        rows.append(tuple(await connection.fetchrow(query)))
        connection.terminate()

    ask()
    return rows[0]


def test_a_url_is_taken_apart_as_libpq_does():
    url = " Postgres://u:p%40+@A:1,[::1]:2,%2Frun%2FPg/d%20b?sslpassword=a+b&takeover_ms=900\n"
    found = parse_location(url, "eu-1")
    assert found.hosts == (("A", 1), ("::1", 2), ("/run/Pg", 5432))
    assert (found.server, found.schema) == ("postgresql://A:1,[::1]:2,/run/Pg:5432/d b", "qd_eu-1")
    assert found.takeover_ms == 900 and "p%40" not in repr(found)
    expected = {
        "user": "u",
        "password": "p@+",
        "dbname": "d b",
        "sslpassword": "a+b",
        "application_name": "qd",
    }
    assert options_of(url) == expected


@pytest.mark.parametrize(
    ("url", "variables", "hosts"),
    [
        ("postgresql://a,b/db?port=7", {}, [("a", 7), ("b", 7)]),
        ("postgresql:///db?host=a,b&port=7,8", {}, [("a", 7), ("b", 8)]),
        ("postgresql:///db", {"PGHOST": "a,b", "PGPORT": "7"}, [("a", 7), ("b", 7)]),
        ("postgresql://a:1/db", {"PGHOST": "b", "PGPORT": "7"}, [("a", 1)]),
        ("postgresql:///db?hostaddr=::1", {}, [("::1", 5432)]),
    ],
)
def test_hosts_and_ports_come_from_options_and_variables_too(monkeypatch, url, variables, hosts):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert list(parse_location(url, "default").hosts) == hosts


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:secret/x@127.0.0.1/db",
        "postgresql://u:12/secret@127.0.0.1/db",
        "postgresql://u:x@secret@127.0.0.1/db",
        "postgresql://u:secret#x@127.0.0.1/db",
        "postgresql://u:12?secret=x@127.0.0.1/db",
        "postgresql://u:secret@[::1/db",
        "postgresql://u:secret@::1/db",
        "postgresql://u:secret%ff@127.0.0.1/db",
        "postgresql://u:secret/db",
        "postgresql://127.0.0.1/db?password=x&secret",
        "postgresql://u:secret@127.0.0.1:99999/db",
        "postgresql://u:secret@127.0.0.1/db?takeover_ms=4s",
        "postgresql://u:secret@127.0.0.1/db?takeover_ms=4",
        "mysql://u:secret@127.0.0.1/db",
        "host=127.0.0.1 password=secret",
    ],
)
def test_a_mistyped_url_is_refused_without_being_quoted(url):
    with pytest.raises(Fatal, match="the store") as refusal:
        parse_location(url, "default")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "Orders", 'a"b', "a.b", "a\n", "é", "x" * 61])
def test_a_name_that_could_not_be_a_schema_is_refused(name):
    with pytest.raises(Fatal, match="cannot name a log"):
        parse_location("postgresql://127.0.0.1/db", name)


@pytest.mark.parametrize("place", ["url", "variable", "service"])
@pytest.mark.parametrize(
    ("option", "variable", "value"),
    [
        ("channel_binding", "PGCHANNELBINDING", "require"),
        ("gssencmode", "PGGSSENCMODE", "require"),
        ("require_auth", "PGREQUIREAUTH", "scram-sha-256"),
        ("requirepeer", "PGREQUIREPEER", "postgres"),
        ("sslcertmode", "PGSSLCERTMODE", "require"),
        ("sslcrldir", "PGSSLCRLDIR", "/missing"),
        ("sslcert", "PGSSLCERT", "/missing"),
        ("sslsni", "PGSSLSNI", "0"),
        ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", "1.3"),
        ("min_protocol_version", "PGMINPROTOCOLVERSION", "3.2"),
        ("target_session_attrs", "PGTARGETSESSIONATTRS", "standby"),
        ("hostaddr", "PGHOSTADDR", "::1"),
        ("connect_timeout", "PGCONNECT_TIMEOUT", "5s"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(monkeypatch, tmp_path, place, option, variable, value):
    if place == "variable":
        monkeypatch.setenv(variable, value)
    elif place == "service":
        (tmp_path / ".pg_service.conf").write_text(f"[jobs]\n{option}={value}\n")
        monkeypatch.setenv("PGSERVICE", "jobs")
    with pytest.raises(Fatal, match=f"{option} .or {variable}") as refusal:
        parse_location(f"{URL}?{option}={value}" if place == "url" else URL, "default")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("query", "option"),
    [
        ("dbname=other", "dbname twice"),
        ("port=1,2", "port"),
        ("service=absent", "service"),
        ("keepalives_count=128", "keepalives_count"),
        ("oauth_client_secret=secret", "oauth_client_secret"),
        ("replication=database", "replication"),
        ("ssl=true&sslmode=disable", "sslmode"),
        ("sslrootcert=system&sslmode=require", "sslmode"),
        ("sslrootcert=/missing&sslmode=verify-ca", "sslrootcert"),
    ],
)
def test_options_that_make_no_sense_are_refused_by_name(query, option):
    with pytest.raises(Fatal, match=option):
        parse_location(f"{URL}?{query}", "default")


def test_the_url_overrides_the_service_file_and_that_the_variables(cluster, monkeypatch, tmp_path):
    lines = ["[jobs]", "host=127.0.0.1", f"port={cluster.port}", "user=qd", "dbname=template1"]
    (tmp_path / "pg_service.conf").write_text("\n".join(lines))
    variables = {
        "PGUSER": "other",
        "PGPASSWORD": PASSWORD,
        "PGAPPNAME": "mail",
        "PGOPTIONS": "-c work_mem=7MB",
    }
    for name, value in (variables | {"PGSYSCONFDIR": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    query = (
        "SELECT user, current_database(), current_setting('application_name'), current_setting('work_mem')"
    )
    assert session("postgresql:///postgres?service=jobs", query) == ("qd", "postgres", "mail", "7MB")


@on_a_loop
async def test_the_usual_options_of_hosted_databases_connect_and_reach_the_socket(cluster):
    query = (
        "connect_timeout=30&keepalives=1&keepalives_idle=41&keepalives_interval=7&keepalives_count=3"
        "&tcp_user_timeout=9000&channel_binding=prefer&gssencmode=disable&target_session_attrs=read-write"
        "&client_encoding=auto&load_balance_hosts=random&sslcompression=0&fallback_application_name=jobs"
    )
    connection = await Server(parse_location(f"{cluster.url}?{query}", "default")).connect()
    link = connection._transport.get_extra_info("socket")
    names = socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT, socket.TCP_USER_TIMEOUT
    assert [link.getsockopt(socket.IPPROTO_TCP, name) for name in names] == [41, 7, 3, 9000]
    assert link.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    connection.terminate()


def test_connect_timeout_limits_the_wait_for_each_host(cluster):
    with Proxy(cluster.port) as silent:
        silent.freeze()
        url = url_of(f"127.0.0.1:{silent.port}", cluster.host, takeover_ms=600_000) + "&connect_timeout=1"
        assert session(url, "SELECT 1") == (1,)


@pytest.mark.parametrize("demand", ["sslmode=require", "ssl=true", "requiressl=1", "PGREQUIRESSL"])
def test_a_demand_for_tls_never_connects_without_it(cluster, monkeypatch, demand):
    if demand.isupper():
        monkeypatch.setenv(demand, "1")
    with pytest.raises(Uncertain, match="rejected SSL upgrade"):
        session(cluster.url if demand.isupper() else f"{cluster.url}?{demand}", "SELECT 1")


def test_the_systems_authorities_verify_the_server_and_its_name(installed, monkeypatch, tmp_path):
    def certificate(name, address):
        subject = "-subj", f"/CN={name}", "-addext", f"subjectAltName=IP:{address}"
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "-"
        command = [require("openssl"), "req", "-x509", *key, *subject]
        pem = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        (tmp_path / name).write_text(pem)
        return pem

    def connect_trusting(name):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
        return session(
            f"{server.url}?sslrootcert=system", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
        )

    def serve(name, address):
        data = Path(server.sql("SHOW data_directory")[0][0])
        (data / name).write_text(certificate(name, address))
        (data / name).chmod(0o600)
        os.chown(data / name, data.stat().st_uid, -1)
        server.configure(ssl_cert_file=name, ssl_key_file=name, ssl="on")

    with closing(Cluster.primary()) as server:
        serve("misnamed", "127.0.0.2")
        with pytest.raises(Fatal, match="mismatch"):
            connect_trusting("misnamed")
        serve("right", "127.0.0.1")
        assert connect_trusting("right") == (True,)
        with pytest.raises(Fatal, match="certificate verify failed"):
            connect_trusting("misnamed")
