from types import SimpleNamespace

import pytest
import trustme

from qd.testing import Daemon
from qd_client import Client


@pytest.fixture(scope="package")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("php") / "data") as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    """Empty at the start of each test. One process serves them all, which saves most of their time."""
    with Client(shared_daemon.url) as client:
        for queue in client.call("queues")["queues"]:
            client.call("delete", queue=queue["name"])
    return shared_daemon


@pytest.fixture(scope="package")
def certificates(tmp_path_factory):
    """The paths of PEM files. `server` is good for 127.0.0.1 alone, and `stranger` is another authority."""
    folder, authority = tmp_path_factory.mktemp("certificates"), trustme.CA()
    client = authority.issue_cert("client.example.com")
    blobs = {
        "ca": authority.cert_pem,
        "stranger": trustme.CA().cert_pem,
        "server": authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: str(folder / name) for name in blobs})


@pytest.fixture(scope="package")
def tls_url(tmp_path_factory, certificates):
    """That of a daemon which demands a client certificate."""
    flags = ["--tls-cert", certificates.server, "--tls-client-ca", certificates.ca]
    with Daemon(tmp_path_factory.mktemp("tls") / "data", *flags) as daemon:
        files = f"ca={certificates.ca}&cert={certificates.cert}&key={certificates.key}"
        yield f"qds://127.0.0.1:{daemon.port}?{files}"
