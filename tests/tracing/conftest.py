import itertools

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from qd.testing import Daemon
from qd_client.opentelemetry import instrument, uninstrument
from qd_client.worker import Worker

_numbers = itertools.count()


class Spans:
    """What has ended, in a provider that is not the global one, which can be set only once."""

    def __init__(self):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.start = self.provider.get_tracer("test").start_as_current_span

    def all(self, prefix=""):
        return [span for span in self._exporter.get_finished_spans() if span.name.startswith(prefix)]

    def one(self, prefix):
        (span,) = self.all(prefix)
        return span

    def ancestry(self, span):
        """The names from the root down to it."""
        by_id = {each.context.span_id: each for each in self.all()}
        return [*(self.ancestry(by_id[span.parent.span_id]) if span.parent else ()), span.name]

    def text(self):
        return "".join(span.to_json() for span in self.all())


def traceparent(span):
    context = span.get_span_context()
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    limits = "--max-headers", "1KiB", "--max-body", "16KiB", "--max-frame", "64KiB"
    with Daemon(tmp_path_factory.mktemp("data"), *limits) as running:
        yield running


@pytest.fixture
def queue():
    return f"q{next(_numbers)}"


@pytest.fixture
def worker(queue):
    return Worker(queue)


@pytest.fixture
def spans(client, worker):
    """Switched on only after the client and the worker were made."""
    recorded = Spans()
    instrument(recorded.provider)
    yield recorded
    uninstrument()
