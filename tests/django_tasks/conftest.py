"""Django 6 needs Python 3.12. Where it is missing, one test runs the others in `.venv/django`."""

import importlib.util
from pathlib import Path

import pytest

LAUNCHER = "test_in_own_environment.py"

if importlib.util.find_spec("django"):
    from tests.django_tasks.site import Site

    collect_ignore = [LAUNCHER]
else:
    collect_ignore = [it.name for it in Path(__file__).parent.glob("test_*.py") if it.name != LAUNCHER]


@pytest.fixture(scope="session")
def shared_site(tmp_path_factory):
    with Site.opened(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture
def site(shared_site):
    """This process is its web server."""
    with shared_site.for_one_test():
        yield shared_site


@pytest.fixture(params=["default", "pg"], ids=["sqlite", "postgresql"])
def database(request, site):
    return site.require(request.param)


@pytest.fixture
def tasks(site):
    return importlib.import_module("shop.tasks")
