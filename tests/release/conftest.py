import pytest

from tests.release.logs import Directory, Schema
from tests.release.programs import RELEASES, unpack, with_rare_moments
from tests.release.writing import Life


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.commit[:7])
def release(request):
    return request.param


@pytest.fixture(scope="session")
def released(release, tmp_path_factory):
    return unpack(release, tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def in_files(release, released, tmp_path_factory):
    """The life of a released daemon. Tests change only copies of its log."""
    folder = tmp_path_factory.mktemp("files")
    return Life(with_rare_moments(release, released, folder), Directory(folder / "data"), folder / "backup")


@pytest.fixture(scope="session")
def in_postgres(release, released, cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    return Life(with_rare_moments(release, released, folder), Schema(cluster), folder / "backup")
