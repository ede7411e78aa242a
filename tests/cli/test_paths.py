"""Paths with characters that mean something to a shell or in a URL."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from qd.testing import Daemon
from qd_client import Client
from tests.support.environment import require

NODE_ADDRESSES = Path(__file__).parents[2] / "client/js/src/address.js"


@pytest.fixture(scope="module")
def printed_socket_url():
    # Not under pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory(suffix=" 50%25?#,@é") as folder:
        command = [sys.executable, "-m", "qd", "serve", f"--data={folder}/data", f"--listen=unix:{folder}/s"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
            try:
                yield re.fullmatch(r"listening on (\S+)\n", daemon.stdout.readline())[1]
            finally:
                daemon.kill()


def test_the_printed_url_of_a_socket_works_in_python(printed_socket_url):
    with Client(printed_socket_url, retry_for=0) as client:
        client.put("python", "x")
        assert client.length("python") == 1


def test_the_printed_url_of_a_socket_leads_the_node_client_to_it(printed_socket_url):
    script = """
        const { parseUrl } = await import(process.argv[1]);
        process.stdout.write(parseUrl(process.argv[2]).addresses[0].path);
    """
    command = [
        require("node"),
        "--input-type=module",
        "-e",
        script,
        NODE_ADDRESSES.as_uri(),
        printed_socket_url,
    ]
    assert Path(os.fsdecode(subprocess.check_output(command, timeout=60))).is_socket()


def test_tilde_is_the_home_folder_where_no_shell_expanded_it(qd, queue, tmp_path, monkeypatch):
    with Daemon(tmp_path / "data"):
        monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "line").write_text('{"body": "x"}')
    qd("put", queue, "--file=~/line")
    qd("import", queue, "~/line")
    assert queue.bodies() == [b'{"body": "x"}', "x"]
    qd("ls", "--data=~/data")
    qd("token", "ada", "--admin=*", "--file=~/tokens.toml")
    assert "[ada]" in (tmp_path / "tokens.toml").read_text()
