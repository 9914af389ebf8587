import pytest

from tests.support.live import GATED, PATIENCE, wait_for

RAW = r"printf 'a\033[31mb\377\r\nno end'"


def finished(service, name, script, **options):
    jobs = service.client.submit(service.job(name, cpu=0.5, script=script, **options))
    return service.client.wait(jobs, timeout=PATIENCE)[0].id


def test_a_pipe_gets_the_bytes_and_a_terminal_no_controls(service, run):
    job = finished(service, "raw", RAW)
    assert run("logs", job).stdout_bytes == b"a\x1b[31mb\xff\r\nno end"
    assert service.on_terminal("logs", job) == (0, b"a\x1b[31mb\\xff\x1b[0m\r\n\x1b[31mno end\x1b[0m\r\n")


def test_several_pods_are_prefixed_and_can_be_chosen_and_cut(service, run):
    job = finished(service, "pair", "echo first $RANK; echo last $RANK", count=2)
    assert sorted(run("logs", job).stdout.splitlines()) == [
        f"[main-{rank}] {word} {rank}" for rank in (0, 1) for word in ("first", "last")
    ]
    assert run("logs", job, "--pod", "main-1").stdout == "first 1\nlast 1\n"
    assert run.json("logs", job, "--tail", 1) == [
        {"attempt": 1, "pod": f"main-{rank}", "text": f"last {rank}\n"} for rank in (0, 1)
    ]
    assert "main-0" in run("logs", job, "--pod", "mian-0", code=1).stderr
    assert "attempt" in run("logs", job, "--attempt", 2, code=1).stderr


def test_following_waits_for_the_job_and_goes_on_into_its_next_attempt(service, run):
    east = {"cpu": 2, "clusters": ["east"]}
    service.client.cordon("east")
    service.client.submit(service.job("moved", script=f"echo attempt $DISPATCHER_ATTEMPT; {GATED}", **east))
    assert "Add -f" in run("logs", "moved").stderr
    following = service.start("logs", "-f", "moved")
    wait_for(lambda: following.log)
    service.client.uncordon("east")
    wait_for(lambda: following.output)
    service.client.submit(service.job("urgent", script="true", priority=9, **east))
    wait_for(lambda: "attempt 2" in following.output)
    service.finish("moved")
    assert (following.wait(PATIENCE), following.output) == (0, "attempt 1\nattempt 2\n")
    latest = run("logs", "moved")
    assert latest.stdout == "attempt 2\n" and "add --attempt 1" in latest.stderr
    assert run("logs", "moved", "--attempt", 1).stdout == "attempt 1\n"
    assert [chunk.attempt for chunk in service.client.logs("moved", follow=True, from_start=True)] == [1, 2]


@pytest.mark.parametrize("command", ["logs", "why"])
def test_an_unknown_job_is_one_line_and_exit_1(run, command):
    result = run(command, "no-such-job", code=1)
    [line] = result.stderr.splitlines()
    assert "no-such-job" in line and result.stdout == ""


@pytest.mark.parametrize("flags", [("--tail", -1), ("--attempt", 0), ("--tail", 2**31)])
def test_a_bad_number_is_exit_2(service, run, flags):
    service.client.submit(service.job("waiting", cpu=99))
    assert flags[0].strip("-") in run("logs", "waiting", *flags, code=2).stderr
