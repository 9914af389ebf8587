"""Logs while the dispatcher or the agent is away."""

import signal

from tests.support.live import GATED, PATIENCE, cluster, wait_for


def test_run_outlasts_the_dispatcher_and_neither_loses_nor_repeats_a_line(fresh):
    fresh.serve()
    agent = fresh.agent(cluster("east"))
    script = "echo before; until [ -e go ]; do sleep 0.05; done; echo meanwhile; touch gone; exit 4"
    running = fresh.start("run", "--name", "steady", "sh", "-c", script)
    wait_for(lambda: running.output)
    fresh.dispatcher.stop(signal.SIGKILL)
    (fresh.folder / "go").touch()
    wait_for((fresh.folder / "gone").exists)
    fresh.serve()
    assert (running.wait(PATIENCE), running.output) == (4, "before\nmeanwhile\n")
    fresh.wait_until_forgotten()

    fresh.client.submit(fresh.job("stranded", script=f"echo unseen; {GATED}"))
    fresh.wait_until_running("stranded")
    agent.stop(signal.SIGKILL)
    [line] = fresh.run("logs", "stranded", code=1).stderr.splitlines()
    assert "east" in line and "agent" in line
    assert fresh.run("logs", "steady").stdout == "before\nmeanwhile\n"
