"""Secrets from the command that sets them to a local pod."""

import os
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.live import PATIENCE


def files_holding(data, home):
    """An agent deletes the records of a finished job meanwhile, so files and folders may vanish."""
    for folder, _, names in os.walk(home):
        for path in (Path(folder, name) for name in names):
            with suppress(FileNotFoundError):
                if path.is_file() and data in path.read_bytes():
                    yield path


@pytest.mark.parametrize(
    ("saved", "value"),
    [
        (b"\xef\xbb\xbfhunter2 $(HOME)\r\n", "hunter2 $(HOME)"),
        (b"hunter2\r\nline two\r\n", "hunter2\nline two\n"),
    ],
)
def test_a_pod_gets_the_value_and_no_file_or_output_holds_it(service, run, tmp_path, saved, value):
    (tmp_path / "saved").write_bytes(saved)
    run("secret", "set", "API_KEY", "--from-file", tmp_path / "saved")
    script = f'printf %s "$API_KEY" > {tmp_path}/got'
    [job] = service.client.submit(service.job("uses", script=script, secrets=["API_KEY"]))
    assert service.client.wait(job, timeout=PATIENCE)[0].state == "Succeeded"
    assert (tmp_path / "got").read_text() == value

    assert "API_KEY" in run("show", job.id).stdout and "API_KEY" in run("secret", "list").stdout
    shown = [run(*words).output for words in (("show", job.id), ("secret", "list"), ("audit",), ("export",))]
    assert "hunter2" not in "".join(shown) + service.dispatcher.log
    assert list(files_holding(b"hunter2", service.home)) == []


def test_a_job_whose_secret_was_deleted_fails_and_says_so(service, run):
    run("secret", "set", "GONE", input="hunter2\n")
    service.client.submit(service.job("first", cpu=2, secrets=["GONE"], clusters=["east"]))
    service.wait_until_running("first")
    service.client.submit(service.job("second", cpu=2, secrets=["GONE"], clusters=["east"], retries=3))
    run("secret", "delete", "GONE")
    service.finish("first")
    service.wait_until("first", "Succeeded")
    failed = service.wait_until("second", "Failed")
    assert "the secret GONE of admin does not exist" in failed.message
    assert len(failed.attempts) == 1 and service.starts("second") == []
    assert (
        "--secret: you have no secret GONE" in service.run("run", "--secret", "GONE", "true", code=2).stderr
    )


def test_a_value_on_the_command_line_is_refused_and_not_repeated(run):
    for words in (("KEY", "hunter2"), ("KEY=hunter2",)):
        assert "hunter2" not in run("secret", "set", *words, code=2).output
    assert "is empty" in run("secret", "set", "KEY", input="\n", code=2).stderr
    assert "is not UTF-8" in run("secret", "set", "KEY", input="x".encode("utf-16"), code=2).stderr
    assert "takes over the jobs, secrets" in run("token", "create", "newcomer", "--queue", "speech").stderr
