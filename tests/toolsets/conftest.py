import pytest


@pytest.fixture
def root(tmp_path):
    """The workspace."""
    folder = tmp_path / "工作 区"
    folder.mkdir()
    return folder


@pytest.fixture
def outside(tmp_path):
    """A folder beside the workspace, holding private.txt."""
    folder = tmp_path / "工作 区 2"
    folder.mkdir()
    (folder / "private.txt").write_text("for my eyes")
    return folder
