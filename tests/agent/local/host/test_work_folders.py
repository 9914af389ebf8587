import errno
import os
from pathlib import Path

from agent.local.host import work_folders


def test_a_folder_is_deleted_however_deep_and_closed_and_no_link_is_followed(tmp_path):
    path, outside = tmp_path / "pod", tmp_path / "outside"
    outside.mkdir(mode=0o500)
    (deepest := work_folders.inside(str(path))).mkdir(parents=True)
    for _ in range(1100):
        (deepest := deepest / "d").mkdir()
    (deepest / "link").symlink_to(outside)
    deepest.chmod(0)
    work_folders.delete(str(path))
    assert (list(tmp_path.iterdir()), outside.stat().st_mode & 0o777) == ([outside], 0o500)


def test_a_directory_on_nfs_is_not_said_to_be_missing(tmp_path, monkeypatch):
    user = {"uid": os.getuid() + 1, "gid": os.getgid() + 1, "groups": []}

    def failing(number):
        def fail(*arguments, **options):
            raise OSError(number, os.strerror(number))

        return fail

    with monkeypatch.context() as patch:
        patch.setattr(os, "listxattr", failing(errno.ENOTSUP))
        assert work_folders.can_enter("/usr", user)
        patch.setattr(Path, "resolve", failing(errno.EACCES))
        assert work_folders.can_enter("/usr", user) and not work_folders.can_enter("/usr", None)
    assert not work_folders.can_enter(str(tmp_path / "missing"), user)
