"""The pages that need no Kubernetes are followed from top to bottom, with real processes."""

import shlex

from tests.support.manual import Terminal, steps


def follow(service, page_steps):
    """Where a page starts `dispatcher up`, it runs in the background on free ports, for a second terminal."""
    terminal = Terminal(service.folder, service.environment)
    for step in page_steps:
        if step.commands.startswith("dispatcher up"):
            service.up(None, *shlex.split(step.commands)[2:])
            terminal = Terminal(service.folder, service.environment)
        else:
            # With no address of ours, a command would dial the default one.
            assert service.address or "dispatcher " not in step.commands
            terminal.follow(step)


def test_the_readme_and_the_tutorial_for_those_who_submit_jobs(service):
    _make, start, first_job = steps("README.md")
    tutorial = steps("docs/tutorials/run-jobs.md")
    assert shlex.split(start.commands.splitlines()[-1], comments=True) == tutorial[0].commands.split()
    follow(service, [*tutorial, first_job])
    assert {job.state for job in service.client.jobs()} <= {"Stopping"}


def test_the_tutorial_on_sharing_and_the_guides_that_come_next(service):
    tutorial = steps("docs/tutorials/share-between-teams.md")
    guides = [f"docs/how-to/{name}.md" for name in ("simulate-a-change", "configure-queues", "monitor")]
    follow(service, tutorial + [step for guide in guides for step in steps(guide)])
    assert {job.state for job in service.client.jobs()} <= {"Stopping"}
    assert "speech" in (service.folder / "after.html").read_text()
    assert "interns" in service.run("queues").stdout
    assert {"ada", "ben", "prometheus"} <= {token.name for token in service.client.tokens()}
