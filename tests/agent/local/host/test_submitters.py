"""`--run-as-submitter`, with the accounts nobody and daemon, which every Linux has."""

import os
import pwd
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from agent.local.host.accounts import NoAccount
from agent.local.host.submitters import SubmitterAccounts
from agent.local.records.folder import CONTROL_PIPE
from dispatcher.model.errors import Invalid
from dispatcher.model.states import Outcome, Reason
from dispatcher.model.tunnels import TerminalSize
from tests.support.assignments import assignment, line_in
from tests.support.live import wait_for
from tests.support.local_clusters import kill_pods, logs

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


def has_reader(pipe):
    try:
        os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


@pytest.fixture
def home():
    """A home that anyone can reach, which pytest's own folders would prevent."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)
        kill_pods(Path(name))
        # A supervisor writes its pod's exit record last, which would keep the folder from being deleted.
        pipes = list(Path(name).rglob(f"*{CONTROL_PIPE}"))
        wait_for(lambda: not any(map(has_reader, pipes)), "the supervisors to exit")


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "accounts.yaml"
    path.write_bytes(b"\xef\xbb\xbfada: nobody\r\n'person:ada': daemon\r\nboss: root\r\n")
    path.chmod(0o644)
    return path


async def test_one_persons_pod_cannot_read_anothers_records_log_or_environment(open_cluster, home):
    cluster = await open_cluster(account=SubmitterAccounts(home, None))
    job = assignment("a", "echo $(id -un) $DISPATCHER_POD_PID; exec sleep 60", env={"KEY": "private"})
    await cluster.backend.run(replace(job, owner="token:daemon"))
    log = Path(cluster.view.reports["a"].pods[0].log)
    user, pid = (await line_in(log)).split()
    files = (log, cluster.record("a", "plan.json"), f"/proc/{pid}/environ", f"/proc/{pid}/fd/1")
    reader = assignment("b", f"id -un; timeout 5 cat {' '.join(map(str, files))}")
    first, *refusals = logs(await cluster.finish(replace(reader, owner="token:nobody")))[0].splitlines()
    assert (user, first) == ("daemon", "nobody")
    assert [line.endswith("Permission denied") for line in refusals] == [True] * len(files)


@pytest.mark.parametrize("terminal", [None, TerminalSize(24, 80)])
async def test_a_command_in_a_pod_runs_as_the_pods_account(open_cluster, home, terminal):
    cluster = await open_cluster(account=SubmitterAccounts(home, None))
    await cluster.backend.run(replace(assignment("a", "exec sleep 60"), owner="token:daemon"))
    output = await cluster.exec("a", "id -un > /dev/stdout; id -Gn > /dev/stderr", terminal)
    assert output.split() == ["daemon", "daemon"]


@pytest.mark.parametrize(
    ("owner", "why"),
    [
        ("token:root", "root has no Unix account on this machine: root is root"),
        ("token:no-such-person", "there is no user 'no-such-person'"),
        ("oidc:nobody", "list them in the agent's --accounts file"),
        ("", "the dispatcher is too old"),
    ],
)
async def test_a_job_without_an_account_is_refused_with_the_reason(open_cluster, home, owner, why):
    cluster = await open_cluster(account=SubmitterAccounts(home, None))
    report = await cluster.finish(replace(assignment("a", "true"), owner=owner))
    assert (report.outcome, report.reason, report.pods) == (Outcome.REFUSED, Reason.UNSUITABLE, ())
    assert why in report.message


def test_a_file_is_the_only_mapping_and_is_read_anew(home, file):
    accounts = SubmitterAccounts(home, file)
    assert accounts.of("token:ada").identity["uid"] == pwd.getpwnam("nobody").pw_uid
    assert accounts.of("person:ada").environment["USER"] == "daemon"
    for owner in ("token:boss", "token:nobody", "namespace:ada"):
        with pytest.raises(NoAccount):
            accounts.of(owner)
    file.write_text("ada: daemon")
    assert accounts.of("token:ada").environment["USER"] == "daemon"
    file.unlink()
    with pytest.raises(OSError, match="cannot use its --accounts file"):
        accounts.of("token:ada")


@pytest.mark.parametrize(
    ("text", "mode", "problem"),
    [
        ("ada: nobody", 0o666, "others than root can change"),
        ("ada nobody", 0o644, "OWNER: ACCOUNT"),
        ("ada:", 0o644, "ada needs an account's name"),
        ("ada: nobody\ntoken:ada: daemon", 0o644, "twice"),
    ],
)
def test_a_bad_file_is_refused_at_the_start(home, file, text, mode, problem):
    file.write_text(text)
    file.chmod(mode)
    with pytest.raises(Invalid, match=problem):
        SubmitterAccounts(home, file)
