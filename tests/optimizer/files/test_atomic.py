import os
import stat

import pytest

from optimizer.errors import InputError
from optimizer.files.atomic import check_writable, replacing, write_text


def test_an_exception_leaves_the_old_file_and_no_draft(tmp_path):
    write_text(tmp_path / "a", "old")
    with pytest.raises(ZeroDivisionError), replacing(tmp_path / "a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(tmp_path):
    (tmp_path / "plain").touch()
    write_text(tmp_path / "a", "one")
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "a").chmod(0o600)
    write_text(tmp_path / "a", "two")
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600


def test_writes_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_text(tmp_path / "link", "text")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "text"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    write_text(tmp_path / "pipe", "text")
    assert os.read(reader, 10) == b"text"
    os.close(reader)


def test_refuses_a_folder_and_a_missing_one(tmp_path):
    with pytest.raises(InputError, match="it is a folder"):
        check_writable(tmp_path)
    with pytest.raises(InputError, match="there is no folder"):
        check_writable(tmp_path / "absent" / "a")
