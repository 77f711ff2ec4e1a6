import tempfile
from pathlib import Path

import pytest

from support.nobody import Nobody
from support.once import once


@pytest.fixture(scope="session")
def installed_for_nobody():
    return Nobody(once("nobody", Nobody))


@pytest.fixture
def nobody(installed_for_nobody, in_empty_directory, monkeypatch):
    """Also moves to an empty directory in which that user can write."""
    directory = Path(tempfile.mkdtemp(dir=installed_for_nobody.home))
    directory.chmod(0o777)
    monkeypatch.chdir(directory)
    return installed_for_nobody
