from contextlib import nullcontext

import pytest
from django.db import transaction
from django.tasks import default_task_backend
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from qd_client.opentelemetry import instrument, uninstrument


@pytest.mark.parametrize("way", ["straight", "at the commit", "by a relay"])
def test_a_task_is_in_the_trace_of_its_request(site, tasks, way):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(provider)
    try:
        with (
            site.without_daemon() if way == "by a relay" else nullcontext(),
            provider.get_tracer("web").start_as_current_span("request"),
            nullcontext() if way == "straight" else transaction.atomic(),
        ):
            tasks.echo.enqueue(1)
            tasks.echo.enqueue(2)
        assert default_task_backend.drain() == 2
    finally:
        uninstrument()
    spans = exporter.get_finished_spans()
    assert [span.name for span in spans].count("process default") == 2
    assert len({span.context.trace_id for span in spans}) == 1
