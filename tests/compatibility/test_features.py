"""A job that sets a field which a released agent does not know never runs under that agent."""

import signal

from tests.support.live import cluster
from tests.support.released import TODAY, Version

EAST = cluster("east")


class WithLaterField(Version):
    def command(self, module, *arguments):
        return super().command("with_later_field", module, *arguments)


def test_a_job_is_stopped_and_waits_when_the_released_agent_replaces_todays(service, release):
    with service.starting(WithLaterField(TODAY.folder)):
        service.serve()
        newer = service.agent(EAST)
    job = service.job("later")
    job["podSets"][0]["env"] = {"EPOCHS": "3"}
    service.client.submit(job, service.job("plain"))
    service.wait_until_running("later")
    service.wait_until_running("plain")

    newer.stop(signal.SIGKILL)
    with service.starting(release):
        service.start_agent(EAST)
    [attempt] = service.wait_until("later", "Pending", "NeverFits").attempts
    assert (attempt.outcome, attempt.message) == ("refused", "cluster east now lacks agent feature env")
    [verdict] = service.client.why("later").candidates
    assert (verdict.verdict, verdict.message) == ("Unsuitable", "lacks agent feature env")
    assert (len(service.starts("later")), service.live_pods("later")) == (1, [])
    service.wait_until_running("plain")
