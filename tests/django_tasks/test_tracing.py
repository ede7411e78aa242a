from contextlib import nullcontext

import pytest
from django.db import transaction
from django.tasks import default_task_backend

from qd_client.opentelemetry import instrument, uninstrument
from tests.tracing.conftest import Spans


@pytest.mark.parametrize("way", ["straight", "at the commit", "by a relay"])
def test_a_task_is_in_the_trace_of_its_request(site, tasks, way):
    recorded = Spans()
    instrument(recorded.provider)
    try:
        with (
            site.without_daemon() if way == "by a relay" else nullcontext(),
            recorded.start("request"),
            nullcontext() if way == "straight" else transaction.atomic(),
        ):
            tasks.echo.enqueue(1)
            tasks.echo.enqueue(2)
        assert default_task_backend.drain() == 2
    finally:
        uninstrument()
    spans = recorded.all()
    assert [span.name for span in spans].count("process default") == 2
    assert len({span.context.trace_id for span in spans}) == 1
