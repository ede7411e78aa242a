"""The view at the wire: builds and runs the C load generator in load/."""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from click import ClickException

from bench.integrity import WrongAnswer, judge
from bench.servers import Server
from bench.workloads import JOB_QUEUES, Latency, Run, Usage, Workload


class Load:
    """The generator while it runs."""

    def __init__(
        self, process: subprocess.Popen[str], server: Server, workload: Workload, samples: Path
    ) -> None:
        self._process, self._server, self._workload, self._samples = process, server, workload, samples
        assert process.stdin and process.stdout and process.stderr
        self._input, self._output, self._errors = process.stdin, process.stdout, process.stderr
        self._line()
        self._before = self._usage()

    def running(self) -> bool:
        """Whether the timed part is still going."""
        return not select.select([self._output], [], [], 0)[0]

    def await_timed_part(self) -> None:
        select.select([self._output], [], [])

    def stop(self) -> None:
        """End the timed part now."""
        self._process.terminate()

    def result(self) -> Run:
        """Wait for the end of the timed part and of the check that follows it."""
        timed, label = self._line(), self._server.label
        after = self._usage()
        judge(label, **self._line())
        if not timed["messages"]:
            raise ClickException(
                f"{label} finished nothing in {timed['seconds']:.2f} s; give it more --seconds"
            )
        latency = Latency.of(array("I", self._samples.read_bytes()))
        usage = after and after.since(self._before)
        return Run(label, self._workload.name, timed["messages"], timed["seconds"], latency, usage)

    def _usage(self) -> Usage | None:
        """Read while the generator pauses, then let it go on."""
        usage = self._server.usage()
        print(file=self._input, flush=True)
        return usage

    def _line(self) -> Any:
        if line := self._output.readline():
            return json.loads(line)
        raise WrongAnswer(f"{self._server.label}, {self._workload.name}: {self._errors.read().strip()}")


class Generator:
    def __init__(self, directory: Path) -> None:
        if sys.platform != "linux" or not shutil.which("cc"):
            raise ClickException("this needs Linux and a C compiler; `compare --view client` needs neither")
        self._program, here = directory / "load", Path(__file__).parent
        subprocess.run(["cc", "-O2", "-o", self._program, *sorted(here.glob("load/*.c")), "-lm"], check=True)
        for source in here.glob("preload/*.c"):
            library = directory / f"{source.stem}.so"
            subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)

    def preloading(self, name: str) -> dict[str, str]:
        """The environment that gives a server that library of preload/."""
        return {"LD_PRELOAD": str(self._program.with_name(f"{name}.so"))}

    @contextmanager
    def start(self, server: Server, workload: Workload, queue: str, **options: float) -> Iterator[Load]:
        """`options` are those at the top of load/load.c."""
        if not server.port:
            raise ClickException(
                "the view at the wire needs one plain qd://HOST:PORT; try `compare --view client`"
            )
        with tempfile.NamedTemporaryFile() as samples:
            where = {"protocol": server.protocol, "host": server.host, "port": server.port, "queue": queue}
            how = {"once": int(server.once), "least_ms": server.added_sync_ms, "samples": samples.name}
            words = where | vars(workload) | how | options
            with subprocess.Popen(
                [self._program, *(f"{name}={value}" for name, value in words.items())],
                env=os.environ | ({"LOAD_TOKEN": server.token} if server.token else {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            ) as process:
                try:
                    yield Load(process, server, workload, Path(samples.name))
                finally:
                    process.kill()

    def run(self, server: Server, workload: Workload, queue: str, **options: float) -> Run:
        with self.start(server, workload, queue, **options) as load:
            return load.result()

    @contextmanager
    def start_apart(self, server: Server, workload: Workload, **options: float) -> Iterator[Load]:
        """On queues of its own."""
        with closing(server.connect()) as driver:
            if workload.is_jobs:
                driver.spread(JOB_QUEUES)
            with self.start(server, workload, driver.queue, **options) as load:
                yield load

    def measure(self, server: Server, workload: Workload, seconds: float, **options: float) -> Run:
        with self.start_apart(server, workload, seconds=seconds, **options) as load:
            return load.result()
