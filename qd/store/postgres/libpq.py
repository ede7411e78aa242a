"""libpq's connection options, as psql takes them: from the URL, else a service file, else `PG*` variables.

asyncpg knows only some. It sends the others in a URL to the server as settings, and overlooks them anywhere
else, demands for security included. So each is checked here, and either takes effect or is refused by name.
No message quotes a value, which may be a secret.
"""

import configparser
import os
import ssl
from collections.abc import Collection, Mapping
from typing import NamedTuple

from qd.errors import Fatal


class _Option(NamedTuple):
    variable: str | None = None
    supported: Collection[str] | None = None
    """The values that can be honoured, or None for all."""
    inert: bool = False
    """Whether those values ask for nothing but what happens anyway."""


_TLS_VERSIONS = "TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"
_OPTIONS = {
    "host": _Option("PGHOST"),
    "hostaddr": _Option("PGHOSTADDR"),
    "port": _Option("PGPORT"),
    "dbname": _Option("PGDATABASE"),
    "user": _Option("PGUSER"),
    "password": _Option("PGPASSWORD"),
    "passfile": _Option("PGPASSFILE"),
    "service": _Option("PGSERVICE"),
    "servicefile": _Option("PGSERVICEFILE"),
    "options": _Option("PGOPTIONS"),
    "application_name": _Option("PGAPPNAME"),
    "connect_timeout": _Option("PGCONNECT_TIMEOUT"),
    "target_session_attrs": _Option("PGTARGETSESSIONATTRS", ("any", "read-write", "primary")),
    "sslmode": _Option("PGSSLMODE"),
    "sslnegotiation": _Option("PGSSLNEGOTIATION"),
    "sslcert": _Option("PGSSLCERT"),
    "sslkey": _Option("PGSSLKEY"),
    "sslrootcert": _Option("PGSSLROOTCERT"),
    "sslcrl": _Option("PGSSLCRL"),
    "ssl_min_protocol_version": _Option("PGSSLMINPROTOCOLVERSION", _TLS_VERSIONS),
    "ssl_max_protocol_version": _Option("PGSSLMAXPROTOCOLVERSION", _TLS_VERSIONS),
    "krbsrvname": _Option("PGKRBSRVNAME"),
    "gsslib": _Option("PGGSSLIB"),
    # Only bytes and numbers are stored, and only one host accepts writes, in whichever order they are tried.
    "client_encoding": _Option(inert=True),
    "load_balance_hosts": _Option("PGLOADBALANCEHOSTS", ("disable", "random"), inert=True),
    "channel_binding": _Option("PGCHANNELBINDING", ("disable", "prefer"), inert=True),
    "gssencmode": _Option("PGGSSENCMODE", ("disable", "prefer"), inert=True),
    "gssdelegation": _Option("PGGSSDELEGATION", ("0",), inert=True),
    "sslcertmode": _Option("PGSSLCERTMODE", ("allow",), inert=True),
    "sslcompression": _Option("PGSSLCOMPRESSION", ("0",), inert=True),
    "sslsni": _Option("PGSSLSNI", ("1",), inert=True),
    "replication": _Option(None, ("0", "false", "no", "off"), inert=True),
    "min_protocol_version": _Option("PGMINPROTOCOLVERSION", ("3.0",), inert=True),
    "max_protocol_version": _Option("PGMAXPROTOCOLVERSION", ("3.0", "3.2", "latest"), inert=True),
    "require_auth": _Option("PGREQUIREAUTH", ()),
    "requirepeer": _Option("PGREQUIREPEER", ()),
    "sslcrldir": _Option("PGSSLCRLDIR", ()),
    "sslkeylogfile": _Option(None, ()),
    "scram_client_key": _Option(None, ()),
    "scram_server_key": _Option(None, ()),
    "oauth_issuer": _Option(None, ()),
    "oauth_client_id": _Option(None, ()),
    "oauth_client_secret": _Option(None, ()),
    "oauth_scope": _Option(None, ()),
}
# Old spellings of sslmode, with the value that means `require`.
_SSL_SWITCHES = {"ssl": "true", "requiressl": "1"}


def named(option: str) -> str:
    """For a refusal. It names the variable too, since an option need not be in the URL."""
    variable = _OPTIONS.get(option, _Option()).variable
    return f"the store's {option} (or {variable})" if variable else f"the store's {option}"


def resolve(in_url: Mapping[str, str]) -> dict[str, str]:
    """The options that must take effect. One that libpq does not know is left for the server to judge."""
    in_variables = {name: os.environ.get(it.variable, "") for name, it in _OPTIONS.items() if it.variable}
    variables = _given(in_variables | {"requiressl": os.environ.get("PGREQUIRESSL", "")})
    options = variables | _given(in_url)
    service, file = options.get("service"), options.get("servicefile")
    if service:
        options = variables | _given(_read_service(service, file)) | _given(in_url)
    for name in "service", "servicefile":
        options.pop(name, None)
    for name in sorted(options.keys() & _OPTIONS.keys()):
        _, supported, inert = _OPTIONS[name]
        if supported is not None and options[name] not in supported:
            reason = f"can only be {' or '.join(supported)}" if supported else "is not supported"
            raise Fatal(f"{named(name)} {reason} in qd; docs/high-availability.md lists the options")
        if inert:
            del options[name]
    if options.get("sslrootcert") == "system":
        _use_system_roots(options)
    _check_tls_files(options)
    return options


def _given(source: Mapping[str, str]) -> dict[str, str]:
    options = {name: value for name, value in source.items() if value}
    for name, demand in _SSL_SWITCHES.items():
        value = options.pop(name, "0")
        if value == demand:
            options.setdefault("sslmode", "require")
            if options["sslmode"] in ("disable", "allow", "prefer"):
                raise Fatal(f"{named('sslmode')} contradicts {name}; give only sslmode")
        elif value != "0":
            raise Fatal(f"{named(name)} can only be {demand}; use sslmode instead")
    return options


def _read_service(service: str, file: str | None) -> Mapping[str, str]:
    files = [file or os.path.expanduser("~/.pg_service.conf")]
    if folder := os.environ.get("PGSYSCONFDIR"):
        files.append(os.path.join(folder, "pg_service.conf"))
    for path in files:
        services = configparser.ConfigParser(interpolation=None, delimiters=["="])
        try:
            services.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            raise Fatal(f"{named('service')} cannot be read, since {path} is malformed") from None
        if services.has_section(service):
            return services[service]
    raise Fatal(f"{named('service')} is not defined in {' or '.join(files)}")


def _use_system_roots(options: dict[str, str]) -> None:
    # Anyone can get a certificate from a public authority, so only the name in it proves anything.
    if options.setdefault("sslmode", "verify-full") != "verify-full":
        raise Fatal(f"{named('sslmode')} must be verify-full where sslrootcert is system")
    if (bundle := ssl.get_default_verify_paths().cafile) is None:
        raise Fatal(f"{named('sslrootcert')} is system, which has no file of authorities; set SSL_CERT_FILE")
    options["sslrootcert"] = bundle


def _check_tls_files(options: Mapping[str, str]) -> None:
    mode = options.get("sslmode", "prefer")
    used = [] if mode == "disable" else ["sslcert", "sslkey"]
    if mode not in ("disable", "allow", "prefer"):
        used += ["sslrootcert", "sslcrl"]
    for name in used:
        if name in options and not (os.access(options[name], os.R_OK) and os.path.isfile(options[name])):
            raise Fatal(f"{named(name)} is not a file that qd can read")
