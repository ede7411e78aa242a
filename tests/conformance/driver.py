"""Our end of a driver: a program that wraps a client, and answers each line of JSON with another."""

import json
import os
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

SLACK_S = 15  # Beyond the client's timeout: enough for a loaded machine, and less than a usual default.
_LONGEST_LINE = 1 << 22
_EXCERPT = 300
_LAST_WORDS = 2000  # Enough for the cause at the top of a stack trace.
_MESSAGE = '{"id": NUMBER, "body": "HEX"}, {}'
_ANSWERS = {"put": '{"id": NUMBER}', "take": _MESSAGE, "pop": _MESSAGE, "ack": "{}"}


class Failed(Exception):
    """The client, or its driver, did not do what the scenario asks."""


class Message(NamedTuple):
    id: int
    body: bytes


class Error(NamedTuple):
    code: str
    message: str = ""


def in_words(outcome):
    """Tell of what a command gave: an id, a Message, an Error or None."""
    match outcome:
        case Error(code, message):
            return f"the error {code}" + (f" ({message[:_EXCERPT]})" if message else "")
        case Message(id_, body):
            return f"message {id_} with {len(body)} bytes, {body[:24]!r}"
        case None:
            return "an empty answer"
    return f"the id {outcome}"


class Driver:
    def __init__(self, command, url, token, timeout_ms, silence_ms):
        settings = {"URL": url, "TOKEN": token, "TIMEOUT_MS": timeout_ms, "SILENCE_MS": silence_ms}
        self.patience_s = timeout_ms / 1000 + SLACK_S
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the driver
        try:
            self._process = subprocess.Popen(
                command,
                env=os.environ | {f"QD_{name}": str(value) for name, value in settings.items()},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,  # So that `close` also ends what a wrapper script has started.
            )
        except OSError as error:
            self._errors.close()
            raise Failed(f"cannot start {command[0]}: {error.strerror}") from error
        self._talker = ThreadPoolExecutor(1)  # Even a write can block for ever.
        self.op = self._line = None

    def begin(self, op, **args):
        """Send a command. `outcome` waits for its answer."""
        self.op = op
        self._line = self._talker.submit(self._exchange, json.dumps({"op": op, **args}).encode() + b"\n")

    def _exchange(self, command):
        with suppress(BrokenPipeError):  # Its exit tells more.
            self._process.stdin.write(command)
            self._process.stdin.flush()
        return self._process.stdout.readline(_LONGEST_LINE)

    @property
    def has_answered(self):
        return self._line.done()

    def outcome(self):
        try:
            line = self._line.result(self.patience_s)
        except TimeoutError:
            raise Failed(f"no answer to the {self.op} in {self.patience_s:g} s{self._last_words()}") from None
        if not line:
            raise Failed(f"the driver {self._ending()} at the {self.op}{self._last_words()}")
        with suppress(ValueError):
            return self._parse(json.loads(line))
        forms = _ANSWERS[self.op] + ' or {"error": "CODE"}'
        raise Failed(f"the driver printed {line[:_EXCERPT]!r}, and the answer to the {self.op} is {forms}")

    def _parse(self, answer):
        match self.op, answer:
            case _, {"error": str(code)}:
                return Error(code, str(answer.get("message", "")))
            case "put", {"id": int(id_)}:
                return id_
            case "take" | "pop", {"id": int(id_), "body": str(body)}:
                return Message(id_, bytes.fromhex(body))
            case "take" | "pop" | "ack", {} if not answer:
                return None
        raise ValueError(answer)

    def _ending(self):
        try:
            return f"exited with status {self._process.wait(SLACK_S)}"
        except subprocess.TimeoutExpired:
            return "closed its output"

    def _last_words(self):
        size = os.fstat(self._errors.fileno()).st_size
        tail = os.pread(self._errors.fileno(), _LAST_WORDS, max(0, size - _LAST_WORDS))
        return "; its standard error ends: " + " ".join(tail.decode(errors="replace").split()) if size else ""

    def close(self):
        # A process that has exited may have no group left, and its input may hold unsent bytes.
        with suppress(ProcessLookupError, BrokenPipeError), self._errors, self._process, self._talker:
            os.killpg(self._process.pid, signal.SIGKILL)
