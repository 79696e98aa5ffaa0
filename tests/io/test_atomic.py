import errno
import os
import stat
import threading

import pytest

import gti_framework as gti
from gti_framework.io.atomic import check_writable, write_atomically


def write_text_atomically(path, text, error=None):
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text)
        if error:
            raise error


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), gti.GTIError)],
)
def test_a_failed_write_leaves_the_good_file_and_nothing_else(tmp_path, failure, raised):
    path = tmp_path / "edges.csv"
    write_text_atomically(path, "good")
    with pytest.raises(raised):
        write_text_atomically(path, "half", error=failure)
    assert path.read_text() == "good"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_followed_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "private.csv", tmp_path / "link.csv"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    write_text_atomically(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_new_file_gets_the_usual_permissions(tmp_path):
    write_text_atomically(tmp_path / "ours", "")
    (tmp_path / "plain").write_text("")
    assert (tmp_path / "ours").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_text_atomically(pipe, "edges")
    reader.join()
    assert received == ["edges"]
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "reason"), [("", "is a directory"), ("new/", "is a directory"), ("no/a.csv", "does not exist")]
)
def test_unwritable_destination_is_reported(tmp_path, name, reason):
    with pytest.raises(gti.GTIError, match=reason):
        check_writable(f"{tmp_path}/{name}")
