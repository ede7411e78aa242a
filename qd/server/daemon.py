"""The life of `qd serve`: bind, recover, serve until told to stop or unable to go on."""

import asyncio
import dataclasses
import gc
import logging
import os
import resource
import signal
import socket
import ssl
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import uvloop

from qd import __version__
from qd.errors import Fatal
from qd.server.hub import Hub
from qd.server.listener import OVER_LIMIT, Listener
from qd.server.logs import stop_waiting_for_reader, without_passwords
from qd.server.node import Node, file_node, holds_log
from qd.server.tls import server_context
from qd.settings.access import Keyring
from qd.settings.config import Tuning
from qd.settings.options import Options
from qd.settings.tokens import read_tokens

if TYPE_CHECKING:
    from qd.web.server import WebServer

log = logging.getLogger(__name__)

# For segments, reads in threads and the listeners.
_RESERVED_DESCRIPTORS = 64
# An idle client never answers the close of a TLS connection, and a stop should not wait long for it.
_TLS_GOODBYE_S = 1.0


def run(options: Options) -> None:
    uvloop.run(_run(options, serve=True))


def check(options: Options) -> None:
    """Find whatever would refuse a start, short of binding a port or opening the log."""
    uvloop.run(_run(options, serve=False))
    if options.must_exist and options.store is None and not holds_log(options.data):
        raise Fatal(f"{options.data} holds no log, and one must exist; check the path and that it is mounted")


async def _run(options: Options, serve: bool) -> None:
    daemon = _Daemon(options)
    if serve:
        await daemon.serve()


class _Daemon:
    def __init__(self, wanted: Options) -> None:
        self._options = options = _within_descriptor_limit(wanted)
        self._short_of_descriptors = options.limits.connections < wanted.limits.connections
        self._stop, self._stopped_by = asyncio.Event(), ""
        self._streams = [Listener(place, "--listen") for place in options.listen]
        self._http = Listener(options.http, "--http") if options.http else None
        # In the order in which they are announced.
        self._listeners = [self._streams[0], *filter(None, [self._http]), *self._streams[1:]]
        self._exposed = [it.place for it in self._listeners if it.ip and not it.ip.is_loopback]
        self._check_addresses()
        self._keyring = Keyring(read_tokens(options.token_file)) if options.token_file else None
        self._use(self._read_tls())
        self._node = _node_for(options)
        self._node.queue_defaults = options.queue_defaults
        self._hub = Hub(self._node, keyring=self._keyring)
        self._web = _web_server(self._hub, options) if options.http else None

    def _check_addresses(self) -> None:
        options, exposed = self._options, self._exposed
        if exposed and not options.token_file and not options.allow_anonymous:
            raise Fatal(
                f"{exposed[0]} is beyond loopback, and anyone who reaches it could read or delete every "
                "queue; run `qd token NAME --admin '*' --file tokens.toml` and add `--token-file "
                "tokens.toml`, or allow it on purpose with --allow-anonymous"
            )
        first = next((it.ip for it in self._streams if it.ip), None)
        if options.store and not options.advertise and (first is None or first.is_unspecified):
            raise Fatal("standbys must tell clients where the leader is; add --advertise HOST:PORT")

    def _read_tls(self) -> ssl.SSLContext | None:
        options = self._options
        if options.tls_cert is None:
            return None
        return server_context(options.tls_cert, options.tls_key, options.tls_client_ca)

    def _use(self, tls: ssl.SSLContext | None) -> None:
        for listener in self._listeners:
            listener.tls = tls if listener.ip else None

    async def serve(self) -> None:
        loop, node = asyncio.get_running_loop(), self._node
        for number in signal.SIGTERM, signal.SIGINT:
            loop.add_signal_handler(number, self._stop_for, number)
        loop.add_signal_handler(signal.SIGHUP, self._reload)
        gc.disable()  # Recovery makes many objects and no garbage.
        async with AsyncExitStack() as cleanup:
            cleanup.callback(self._stop_listening)
            for listener in self._listeners:
                listener.bind(self._options.socket_mode)
            reachable = min(self._streams, key=lambda it: it.ip is None)
            node.address = str(self._options.advertise or reachable.place)
            if not await self._start_unless_stopped():
                return
            _calm_the_collector()
            stop_waiting_for_reader()
            cleanup.enter_context(self._in_audit_trail())
            # The web server exits last, so that the log is closed before slow readers are waited for.
            if self._web:
                await cleanup.enter_async_context(self._web)
            cleanup.push_async_callback(self._hub.close)
            self._accept()
            self._announce()
            await node.unless_failed(self._stop.wait())
            _tell_systemd("STOPPING=1")
            self._stop_listening()
            await node.unless_failed(self._drain())

    def _stop_for(self, number: signal.Signals) -> None:
        self._stopped_by = self._stopped_by or number.name
        self._stop.set()

    @contextmanager
    def _in_audit_trail(self) -> Iterator[None]:
        trail = self._node.trail
        trail.add("start", details={"version": __version__, "pid": os.getpid()})
        try:
            yield
        except BaseException as error:
            self._stopped_by = without_passwords(str(error) or type(error).__name__)
            raise
        finally:
            trail.add("stop", details={"reason": self._stopped_by})

    async def _start_unless_stopped(self) -> bool:
        starting, stopping = asyncio.create_task(self._node.start()), asyncio.create_task(self._stop.wait())
        await asyncio.wait([starting, stopping], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        starting.cancel()
        with suppress(asyncio.CancelledError):
            await starting
        return not starting.cancelled()

    def _accept(self) -> None:
        for listener in self._streams:
            listener.serve(self._hub.connect, self._room_for_streams, _TLS_GOODBYE_S)
        if (http := self._http) and (web := self._web):
            http.serve(web.connect, lambda: web.room() - http.opening)

    def _room_for_streams(self) -> int:
        opening = sum(listener.opening for listener in self._streams)
        return self._node.limits.connections - len(self._hub.connections) - opening

    def _announce(self) -> None:
        urls = [it.url("http" if it is self._http else "qd") for it in self._listeners]
        log.info("serving on %s", ", ".join(urls))
        if self._keyring and not self._keyring.tokens:
            log.warning("%s holds no token, so nobody can connect", self._options.token_file)
        if self._exposed and not self._keyring:
            log.warning("anyone who reaches %s has every right", self._exposed[0])
        elif self._exposed and not self._options.tls_cert:
            log.warning("tokens and messages reach %s unencrypted; see --tls-cert", self._exposed[0])
        if self._short_of_descriptors:
            log.warning(
                "the limit of %d descriptors allows only %d connections; raise it, or set --max-connections",
                resource.getrlimit(resource.RLIMIT_NOFILE)[0],
                self._node.limits.connections,
            )
        print("".join(f"listening on {url}\n" for url in urls), end="", flush=True)
        _tell_systemd("READY=1")

    def _stop_listening(self) -> None:
        for listener in self._listeners:
            listener.close()

    async def _drain(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._node.drain_s):
                await asyncio.gather(self._hub.drain(), *([self._web.drain()] if self._web else []))

    def _reload(self) -> None:
        """Each on its own, so that a bad certificate cannot hold up the revoking of a token."""
        if self._keyring and self._options.token_file:
            with _keeping_the_old("tokens"):
                self._keyring.tokens = read_tokens(self._options.token_file)
                self._hub.refresh_tokens()
                if self._web:
                    self._web.refresh_tokens()
        if self._options.tls_cert:
            with _keeping_the_old("certificates"):
                self._use(self._read_tls())


@contextmanager
def _keeping_the_old(what: str) -> Iterator[None]:
    try:
        yield
    except Fatal as error:
        log.error("the old %s stay in force: %s", what, error)
    else:
        log.info("reloaded the %s", what)


def _web_server(hub: Hub, options: Options) -> "WebServer":
    try:
        from qd.web.server import WebServer
    except ModuleNotFoundError as error:
        remedy = "in qd's source, run: pip install '.[http]'"
        raise Fatal(f"--http needs {error.name}, which is not installed; {remedy}") from None
    return WebServer(hub, options)


def _node_for(options: Options) -> Node:
    if options.store is None:
        return file_node(options.data, options.limits, Tuning(), options.must_exist)
    from qd.server.failover import postgres_node

    return postgres_node(options.store, options.log, options.limits, Tuning(), options.must_exist)


def _within_descriptor_limit(options: Options) -> Options:
    """Raise that limit as far as the connections need; where it will not go, allow fewer of them."""
    stream, http = options.limits.connections, options.max_http_connections if options.http else 0
    reserved = _RESERVED_DESCRIPTORS + OVER_LIMIT * (len(options.listen) + bool(http))
    needed = stream + http + reserved
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return options
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (needed if hard == resource.RLIM_INFINITY else min(needed, hard), hard)
        )
    share = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - reserved) / (stream + http)
    return dataclasses.replace(
        options,
        limits=dataclasses.replace(options.limits, connections=max(1, int(stream * share))),
        max_http_connections=max(1, int(http * share)),
    )


def _tell_systemd(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
        except OSError as error:
            log.warning("cannot tell systemd %s: %s", state, error)


def _calm_the_collector() -> None:
    """Requests make no cycles, so full collections can be rare."""
    gc.freeze()
    # The second number stays at Python's default. Where collection is incremental, as in 3.14.0, it divides
    # the part of the old objects that each step scans, and a lower one multiplies the collector's time.
    gc.set_threshold(2_500, 10, 10_000)
    gc.enable()
