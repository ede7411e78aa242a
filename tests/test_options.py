"""Settings, and how `qd serve` starts."""

import json
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from qd.cli import main
from qd.server import daemon, logs
from qd.server.listener import Listener
from qd.settings.config import KIB, MIB, Limits
from qd.settings.configuration import SETTINGS, stray_variables
from qd.settings.defaults import NO_DEFAULTS
from qd.settings.options import Options
from qd.testing import Daemon
from qd_client._units import Endpoint
from tests.support.wire import Refused, Wire


class Unusable(Exception):
    """What `qd serve` said, where it exited with the code for a bad setting."""


@pytest.fixture
def read(own_logging, monkeypatch, tmp_path):
    """The options that `qd serve` would run with."""
    found = []
    monkeypatch.setattr(daemon, "run", found.append)

    def read(text="", environment=None, *flags):
        (file := tmp_path / "qd.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = CliRunner(env=environment).invoke(main, ["serve", f"--config={file}", *flags])
        if result.exit_code:
            assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1), result.exception
            raise Unusable(result.stderr)
        return found.pop()

    return read


def test_defaults(read):
    listen = (Endpoint("127.0.0.1", 7733),)
    assert read() == Options(Path("qd-data"), listen=listen, limits=Limits(), queue_defaults=NO_DEFAULTS)


def test_flag_beats_variable_beats_file(read):
    text = "max_queues = 1\nmax_waiting = 1\nmax_messages = 1\nallow_anonymous = true"
    variables = {"QD_MAX_QUEUES": "2", "QD_MAX_WAITING": "2", "QD_MAX_MESSAGES": ""}
    options = read(text, variables, "--max-queues=3", "--no-allow-anonymous")
    assert (options.limits.queues, options.limits.waiting, options.limits.messages) == (3, 2, 1)
    assert options.allow_anonymous is False


def test_list_reads_the_same_from_each_source_and_is_replaced_whole(read):
    places = ("[::1]:1", ":2", "unix:/run/qd.sock")
    wanted = (Endpoint("::1", 1), Endpoint("127.0.0.1", 2), Path("/run/qd.sock"))
    assert read(f"listen = {json.dumps(places)}").listen == wanted
    assert read('listen = ":9"', {"QD_LISTEN": ", ".join(places)}).listen == wanted
    assert read("", {"QD_LISTEN": ":9"}, *(f"--listen={place}" for place in places)).listen == wanted


def test_path_in_the_file_starts_at_its_folder(read, tmp_path):
    options = read('data = "d"\nlisten = "unix:s"', {}, "--token-file=t")
    assert (options.data, options.listen, options.token_file) == (
        tmp_path / "d",
        (tmp_path / "s",),
        Path("t"),
    )


def test_file_as_people_type_and_windows_saves_it(read):
    typed = '\ufeff# Ours\r\n\r\nMax-Body = "1 mib"\r\nLOG_FORMAT = " JSON"\r\nsocket_mode = "660"\r\n'
    assert read(typed) == read('max_body = 1_048_576\nlog_format = "json"\nsocket_mode = "0660"')


@pytest.mark.parametrize("name", ["allow_anonymous", "must_exist"])
@pytest.mark.parametrize(
    ("text", "value"),
    [("true", True), (" YES ", True), ("1", True), ("False", False), ("no", False), ("0", False)],
)
def test_switch_reads_the_same_from_a_variable_and_the_file(read, name, text, value):
    assert getattr(read(f'{name} = "{text}"'), name) is value
    assert getattr(read(f'{name} = "{not value}"', {f"QD_{name.upper()}": text}), name) is value
    assert getattr(read(f'{name} = "{text}"', {f"QD_{name.upper()}": " "}), name) is value


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("LocalHost.:080", Endpoint("localhost.", 80)),
        ("my_host:1", Endpoint("my_host", 1)),
        ("[127.0.0.1]:1", Endpoint("127.0.0.1", 1)),
        ("[FE80::1%eth0]:1", Endpoint("fe80::1%eth0", 1)),
        ("UNIX:a%20b?#", Path("a%20b?#")),
        ("unix:///s", Path("/s")),
        ("qd+unix:///s", Path("/s")),
        ("../s", Path("../s")),
    ],
)
def test_spellings_of_an_address(read, text, address):
    assert read("", {}, f"--listen={text}").listen == (address,)


def test_tilde_is_the_home_folder_in_each_source(read, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "other.toml").write_text('data = "~/d"\nlisten = ["unix:~/s", "~/t"]')
    variables = {"HOME": str(home), "QD_TOKEN_FILE": "~/tokens", "QD_CONFIG": "absent"}
    options = read("", variables, "--config=~/other.toml", "--tls-cert=~/cert")
    assert (options.data, *options.listen, options.token_file, options.tls_cert) == tuple(
        home / name for name in ("d", "s", "t", "tokens", "cert")
    )


def test_defaults_of_queues_take_the_units_of_the_command_line(read):
    lines = 'lease_ms = "30s"', 'Max-Bytes = "1KiB"', 'rate_per_s = "1/4"', "ttl_ms = 5", "max_messages = 7"
    options = read("\n".join(["max_messages = 9", '[queues."mail.*"]', *lines]))
    wanted = {"lease_ms": 30_000, "max_bytes": KIB, "rate_per_s": 0.25, "ttl_ms": 5, "max_messages": 7}
    assert (options.queue_defaults.of("mail.out"), options.limits.messages) == (wanted, 9)
    assert read("[queues]").queue_defaults.of("mail.out") == {}


def test_frame_grows_with_the_body(read):
    assert read("", {}, "--max-body=64MiB").limits.frame == 128 * MIB


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('lisen = ":1"', "unknown setting 'lisen'; did you mean listen?"),
        ('[tls]\ncert = "c"', "did you mean tls_cert?"),
        ("[queues.mail.*]\nlease_ms = 1", 'needs quotes, as in [queues."mail.*"]'),
        ("[queues.mail.out.eu]\nlease_ms = 1", 'write the pattern as [queues."mail.out.eu"]'),
        ('[queue."mail.*"]\nlease_ms = 1', 'go under [queues."mail.*"]'),
        ('["mail.*"]\nlease_ms = 1', 'go under [queues."mail.*"]'),
        ("lease_ms = 1", 'lease_ms is a setting of queues; put it under [queues."*"]'),
        ("[queues]\nlease_ms = 1", 'under a pattern, such as [queues."*"]'),
        ("[[queues]]\nlease_ms = 1", "must be tables"),
        ("[queues.a]\n[Queues.b]", "spelt in two ways"),
        ('[queues.""]', "`pattern` must not be empty"),
        ('[queues.a]\nlease = "30s"', """[queues."a"]: unknown setting 'lease'; did you mean `lease_ms`?"""),
        ('[queues.a]\nlease_ms = "soon"', "lease_ms: 'soon' is not a duration"),
        ("[queues.a]\nlease_ms = 0", "`lease_ms` must be from 1"),
        ("[queues.a]\nttl_ms = 00:05:00", "`ttl_ms` must be a number, a string or a bool"),
        ('[queues.a]\npaused = "no"', "`paused` must be a bool"),
        ("[queues.a]\nttl_ms = 1\nTTL-ms = 2", "ttl_ms is given twice"),
        ('[queues.a]\nhttp = ":1"', "http is a setting of the daemon; move it above"),
        ("listen = 7733", "listen: '7733' must be HOST:PORT"),
        ('listen = "::1:7733"', "[::1]:7733"),
        ('listen = "a:65536"', "HOST:PORT"),
        ('listen = "me@a:1"', "HOST:PORT"),
        ('listen = "a:1/path"', "HOST:PORT"),
        ('listen = "a b:1"', "HOST:PORT"),
        ("listen = []", "at least one"),
        ("data = qd", "line 1"),
        ("data = true", "string"),
        ('data = ""', "empty"),
        ('data = "a"\nDATA = "b"', "twice"),
        ('data = "é"'.encode("utf-16"), "save it as UTF-8"),
        ("socket_mode = 0o660", "must be in quotes"),
        ('log_format = "jsno"', "not one of 'text', 'json'"),
        ('allow_anonymous = "perhaps"', "not a valid boolean"),
        ("max_body = 16383", "from 16KiB"),
        ("max_messages = 30_001", "<=30000"),
        ("max_connections = 1.5", "whole number"),
        ('max_frame = "16MiB"', "must hold the largest message"),
        ('tls_key = "k"', "without --tls-cert"),
        ('log = "qd.log"', "without --store"),
        ('advertise = "0.0.0.0:7733"', "clients can connect"),
        ('http_host = "http://qd"', "without scheme"),
    ],
)
def test_bad_setting_is_named(read, text, words):
    with pytest.raises(Unusable) as failure:
        read(text)
    assert words in str(failure.value)


def test_bad_value_names_its_source(read):
    with pytest.raises(Unusable, match="QD_MAX_BODY: 'big'"):
        read("", {"QD_MAX_BODY": "big"})
    with pytest.raises(Unusable, match=r"--max-body.*'big'"):
        read("", {}, "--max-body=big")
    with pytest.raises(Unusable, match=r"qd\.toml: max_body: 'big'"):
        read('max_body = "big"', {}, "--max-body=1MiB")


def test_stray_variable_is_named_but_not_those_of_clients_or_kubernetes():
    others = [
        "QD_URL",
        "QD_TOKEN",
        "QD_DATA",
        "QD_PORT",
        "QD_PORT_7733_TCP_ADDR",
        "QD_HTTP_SERVICE_HOST",
        "HOME",
    ]
    (warning,) = stray_variables(dict.fromkeys([*others, "QD_TOKENS_FILE"], "SECRET"))
    assert warning == "QD_TOKENS_FILE is not a setting, and is ignored; did you mean QD_TOKEN_FILE?"


@pytest.mark.parametrize(
    "flag",
    [
        "--store=mysql://u:SECRET@h/d",
        "--store=postgresql://u:SECRET/x@h/d",
        "--store=postgresql://u:[SECRET]@h/d",
        "--store=postgresql://u:x@SECRET@h/d",
        "--data=postgresql://u:SECRET@h/d",
        "--listen=postgresql://u:SECRET@h/d",
        "postgresql://u:SECRET@h/d",
    ],
)
def test_refused_url_keeps_its_password_to_itself(read, flag):
    with pytest.raises(Unusable) as failure:
        read("", {}, flag)
    assert "SECRET" not in str(failure.value)


def test_page_lists_every_setting():
    page = (Path(__file__).parents[1] / "docs/configuration.md").read_text()
    assert [name for name in SETTINGS if f"| `{name}` |" not in page] == []


@pytest.fixture
def own_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    level = logging.root.level
    yield
    logging.root.setLevel(level)
    logging.getLogger("qd.audit").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


@pytest.mark.parametrize("form", ["text", "json"])
def test_event_is_one_line_without_passwords(own_logging, capsys, form):
    logs.configure(form, "info")
    logging.getLogger("qd").error("%s", "a\n\x1b[2J postgresql://u:SECRET@h/d?password=SECRET&x=1")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.isprintable()
    assert "postgresql://u:***@h/d?password=***&x=1" in line


@pytest.fixture
def serve(own_logging, monkeypatch, tmp_path):
    """`qd serve` in this process, unable to bind anything."""
    monkeypatch.setattr(Listener, "bind", lambda *_: pytest.fail("it went on to listen"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tokens.toml").touch()
    return lambda *flags: CliRunner().invoke(main, ["serve", *flags])


@pytest.mark.parametrize(
    "place", ["--listen=0.0.0.0:0", "--listen=[::]:0", "--http=0.0.0.0:0", "--listen=0:0"]
)
def test_beyond_loopback_needs_tokens_or_an_explicit_wish(serve, place):
    refused = serve(place)
    assert refused.exit_code == 1
    assert all(remedy in refused.stderr for remedy in ("qd token", "--token-file", "--allow-anonymous"))
    for remedy in "--token-file=tokens.toml", "--allow-anonymous":
        assert serve(place, remedy, "--check").stdout == "the configuration is valid\n"
    assert not Path("qd-data").exists()


def test_missing_token_file_is_no_open_door(serve):
    refused = serve("--token-file=absent")
    assert refused.exit_code == 1
    assert refused.stderr == "qd: cannot read absent: No such file or directory; `qd token` makes it\n"


@pytest.mark.parametrize("mount_point", ["missing", "empty"])
def test_must_exist_refuses_to_start_or_pass_a_check_without_a_log(serve, tmp_path, mount_point):
    data = tmp_path / "volume"
    with Daemon(data):
        assert serve(f"--data={data}", "--must-exist", "--check").exit_code == 0
    data.rename(tmp_path / "unmounted")
    if mount_point == "empty":
        data.mkdir()
    checked = serve(f"--data={data}", "--must-exist", "--check")
    assert checked.exit_code == 1
    assert "holds no log" in checked.stderr
    with pytest.raises(RuntimeError, match="holds no log"):
        Daemon(data, "--must-exist").start()
    assert (data.exists(), list(data.glob("*"))) == (mount_point == "empty", [])
    with Daemon(tmp_path / "unmounted", "--must-exist") as again:
        assert again.stop() == 0


def test_standby_on_every_address_must_advertise_one(serve):
    assert "--advertise" in serve("--store=postgresql:///d", "--listen=0.0.0.0:0", "--allow-anonymous").stderr


def test_missing_extra_gets_one_line(serve, monkeypatch):
    monkeypatch.delitem(sys.modules, "qd.web.server", raising=False)
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    (line,) = serve("--http=127.0.0.1:0").stderr.splitlines()
    assert "pip install '.[http]'" in line


def test_port_in_use_is_refused_as_json_before_the_directory_is_made(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--listen=127.0.0.1:0", f"--http=127.0.0.1:{taken.getsockname()[1]}", "--log-format=json"]
        command = [sys.executable, "-m", "qd", "serve", *flags]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    event = json.loads(done.stderr)
    assert (done.returncode, done.stdout, event["level"]) == (1, "", "critical")
    assert "in use; choose another with --http" in event["message"]
    assert list(tmp_path.iterdir()) == []


def test_daemon_obeys_its_file_and_tells_systemd(tmp_path):
    (file := tmp_path / "qd.toml").write_text('max_body = "16KiB"\nmax_frame = "64KiB"\nmax_headers = "4KiB"')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        variables = {"QD_CONFIG": str(file), "QD_LOG_FORMAT": "json", "NOTIFY_SOCKET": str(tmp_path / "n")}
        with Daemon(tmp_path / "data", env=os.environ | variables) as running:
            assert systemd.recv(100) == b"READY=1"
            with Wire(running.port) as wire:
                assert wire.call("hello", version=1)["limits"]["frame"] == 64 * KIB
                wire.call("put", queue="q", body=bytes(16 * KIB))
                with pytest.raises(Refused, match="too_large"):
                    wire.call("put", queue="q", body=bytes(16 * KIB + 1))
            assert (running.stop(), systemd.recv(100)) == (0, b"STOPPING=1")
    events = [json.loads(line) for line in running.log.splitlines()]
    assert f"serving on {running.url}" in [event["message"] for event in events]
