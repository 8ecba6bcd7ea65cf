import pytest

from support.file_tools import Files


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
