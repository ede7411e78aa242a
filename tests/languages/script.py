"""A program in another language, which a test talks to while it runs."""

import json
import os
import queue
import subprocess
import tempfile
import threading

PATIENCE_S = 60


class Script:
    def __init__(self, command, cwd=None, **env):
        # The developer's own QD_URL must never lead a test to a daemon that matters.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("QD_")}
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed on exit
        self.process = subprocess.Popen(
            command,
            cwd=cwd,
            env=inherited | {name: str(value) for name, value in env.items()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            encoding="utf-8",
        )
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    @property
    def errors(self):
        """Its standard error so far."""
        return os.pread(self._errors.fileno(), 1 << 20, 0).decode(errors="replace")

    def line(self):
        line = self._lines.get(timeout=PATIENCE_S)
        assert line is not None, f"it ended early: {self.errors}"
        return line

    def value(self):
        """The next line, as JSON."""
        return json.loads(self.line())

    def proceed(self):
        print(file=self.process.stdin, flush=True)

    def lines(self, status=0):
        """Wait for it to end by itself, and return the lines not yet read."""
        ended_with = self.process.wait(PATIENCE_S)
        lines = list(iter(self._lines.get, None))
        assert ended_with == status, "\n".join([*lines, self.errors])
        return lines

    def values(self):
        return [json.loads(line) for line in self.lines()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process, self._errors:
            self.process.kill()
            self._reader.join(PATIENCE_S)
