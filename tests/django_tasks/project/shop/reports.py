"""Nothing imports this at the worker's start."""

from django.tasks import task


@task
async def monthly():
    return "report"
