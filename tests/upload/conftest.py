import pytest

from tests.support.seaweedfs import seaweedfs, seaweedfs_server  # noqa: F401 (fixtures)
from tests.support.uploads import FILES, write_files


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "source", FILES)
