import contextlib
import subprocess
import sys

import trustme

from qd.testing import Daemon


def make_token(file, *rights):
    command = [sys.executable, "-m", "qd", "token", "tests", "--file", file, *rights]
    return subprocess.check_output(command, text=True).strip()


@contextlib.contextmanager
def secured_daemon(directory, *rights):
    """Serve TLS and require a token. Yields the URL, and a token with these rights."""
    ca, certificate, tokens = (directory / name for name in ("ca.pem", "server.pem", "tokens.toml"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    token = make_token(tokens, *rights)
    with Daemon(directory / "data", "--tls-cert", str(certificate), "--token-file", str(tokens)) as daemon:
        yield f"{daemon.url}?ca={ca}", token
