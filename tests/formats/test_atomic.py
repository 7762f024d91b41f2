import os

import pytest

from slimnet._formats.atomic import atomic_write


def test_the_path_keeps_the_old_file_until_the_block_ends_well(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["file"]


def test_a_link_is_followed_and_the_permissions_are_kept(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    with atomic_write(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "file").read_bytes() == b"new" and (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "error"), [("missing/file", FileNotFoundError), ("", IsADirectoryError)]
)
def test_an_error_names_the_path_that_was_asked_for(tmp_path, name, error):
    with pytest.raises(error) as caught, atomic_write(tmp_path / name):
        pass
    assert os.fspath(caught.value.filename) == str(tmp_path / name)
