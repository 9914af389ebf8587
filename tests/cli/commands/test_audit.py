def test_the_audit_tells_the_story_of_an_admission(service, run):
    service.client.wait(service.client.submit(service.job("told", cpu=1.5, script="true", queue="vision")))
    lines = [" ".join(line.split()) for line in run("audit", "--job", "told").stdout.splitlines()]
    for line in (
        "Requested: cpu 1.5",
        "Queue deserved: cpu 1.5",
        "Queue allocated: nothing",
        "east Chosen cpu 2 -",
        "west Costlier cpu 1.5 -",
    ):
        assert line in lines
    assert "(east Chosen, west Costlier)" in run("audit", "--queue", "vision").stdout


def test_since_and_until_divide_the_audit_at_a_time_that_it_printed(service, run):
    service.client.cordon("west")
    service.client.uncordon("west")
    everything = run.json("audit", "--cluster", "west")
    last = everything[-1]
    assert last["kind"] == "uncordon"
    assert run.json("audit", "--cluster", "west", "--since", last["time"]) == [last]
    assert run.json("audit", "--cluster", "west", "--until", last["time"]) == everything[:-1]
    assert run.json("audit", "--cluster", "west", "--since", "1h") == everything
    assert run.json("audit", "--until", "2001-01-01") == []


def test_bad_times_are_exit_2(run):
    assert "--since" in run("audit", "--since", "whenever", code=2).stderr
    assert "swap" in run("audit", "--since", "1h", "--until", "2h", code=2).stderr


def test_an_unknown_queue_or_cluster_is_warned_of(run):
    assert "no queue is named 'nope'" in run("audit", "--queue", "nope").stderr
    assert "no cluster is named 'nope'" in run("audit", "--cluster", "nope").stderr
    assert not run("audit", "--queue", "speech", "--cluster", "east", "--until", "2001-01-01").stderr
