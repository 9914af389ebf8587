"""Real jobs from two queues on three clusters, all on this machine. From the repository's root: make demo"""

from __future__ import annotations

from pathlib import Path

from dispatcher.client import JobState
from examples.harness import Harness, open_harness, say, wait_until

FLEET_CPUS = 16


def tour(demo: Harness) -> None:
    say("Starting a dispatcher and three agents: dispatcher up fleet.yaml")
    demo.start_dispatcher("dispatcher up fleet.yaml")
    demo.run("dispatcher clusters")

    say("A gang starts whole, on the one cluster that has GPUs, and its pods find each other.")
    demo.run("dispatcher submit gang.yaml --wait")
    print()
    for pod in demo.client.get("gang").attempts[-1].pods:
        print(f"{pod.name} on {pod.node}: {Path(pod.log).read_text()}", end="")

    say("Both teams ask for all 16 CPUs. Their weights give them 12 and 4.")
    demo.run("dispatcher submit sweeps.yaml > /dev/null")
    await_full_fleet(demo)
    demo.run("dispatcher queues")

    say("The fleet is full, so an urgent job preempts jobs of lower priority in its own queue.")
    demo.run("dispatcher submit urgent.yaml --wait")

    say("The audit says why it went where it did, and at whose cost. The same rows are in SQL.")
    demo.run("dispatcher audit --job urgent")

    say("The victims kept their places, and run again.")
    await_full_fleet(demo)
    demo.run("dispatcher jobs --queue research")
    demo.run("dispatcher cancel -l demo=sweep > /dev/null")
    wait_until(lambda: not demo.client.jobs(), "the fleet to empty")

    say("A job brings its code along. Evicted from one cluster, it resumes from its checkpoint on another.")
    demo.run("dispatcher submit resume.yaml")
    wait_until(lambda: any(chunk.data for chunk in demo.client.logs("resume")), "its first line")
    demo.run("dispatcher drain lab --deadline 1s")
    demo.run("dispatcher wait resume")
    demo.run("dispatcher logs resume --attempt 1 && dispatcher logs resume --attempt 2")
    demo.run("dispatcher download resume ~/results && cat ~/results/model.txt")


def await_full_fleet(demo: Harness) -> None:
    wait_until(lambda: len(demo.client.jobs(state=JobState.RUNNING)) == FLEET_CPUS, "the fleet to fill")


def main() -> None:
    with open_harness(Path(__file__).parent) as demo:
        tour(demo)
    say("Everything has stopped. For a job of your own, start with: .venv/bin/dispatcher up")


if __name__ == "__main__":
    main()
