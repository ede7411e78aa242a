"""The daemon's side of TLS."""

import ssl
from pathlib import Path

from qd.errors import Fatal


def server_context(cert: Path, key: Path | None, client_ca: Path | None) -> ssl.SSLContext:
    # Not `create_default_context`: only `client_ca` may vouch for clients, and no public authority.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)

    def refuse_to_prompt() -> str:
        raise Fatal(f"{key or cert} is protected by a passphrase; give --tls-key a key without one")

    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except OSError as error:
        files = f"the certificate {cert} with " + (f"the key {key}" if key else "no --tls-key")
        raise Fatal(f"cannot use {files}: {_cause(error)}") from None
    if client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        try:
            context.load_verify_locations(client_ca)
        except OSError as error:
            raise Fatal(f"cannot use the authority {client_ca}: {_cause(error)}") from None
    return context


def _cause(error: OSError) -> str:
    if not isinstance(error, ssl.SSLError):
        return str(error.strerror)
    return (error.reason or "expected a certificate and a key in PEM").lower().replace("_", " ")
