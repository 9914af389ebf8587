"""A cluster's agent dies while its pods run on."""

import signal
import urllib.request

from tests.support.live import PATIENCE, cluster, wait_for


def page(service, path):
    request = urllib.request.Request(
        f"http://{service.web}{path}", headers={"Authorization": f"Bearer {service.admin_token}"}
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return response.read().decode()


def test_a_silent_job_says_so_until_its_cluster_is_declared_gone_and_a_late_agent_stops_it(fresh):
    fresh.serve()
    east = fresh.agent(cluster("east"))
    fresh.client.submit(fresh.job("train", preemptible=False))
    assert fresh.wait_until_running("train").silent_since is None
    watch = fresh.client.watch("train", timeout=PATIENCE)
    next(watch)
    east.stop(signal.SIGKILL)
    since = next(watch).silent_since
    watch.close()
    fresh.dispatcher.stop(signal.SIGKILL)
    fresh.serve()

    [listed], why = fresh.client.jobs(), fresh.client.why("train")
    assert (listed.state, listed.reason, listed.silent_since) == ("Running", "Silent", since)
    assert (why.reason, why.silent_since, fresh.client.clusters()[0].silent_since) == ("Silent", since, since)
    assert "has not been heard from since 20" in why.message
    assert "delete cluster east --force" in why.notes[0]
    assert "Silent: not heard from for" in fresh.run("jobs").stdout
    shown = fresh.json("show", "train")
    assert shown["silentSince"]
    assert shown["message"] == listed.message
    for path in ("/jobs", "/jobs/train"):
        assert "Not heard from for" in page(fresh, path)

    drain = fresh.start("drain", "east", "--deadline", "1s")
    assert fresh.wait_until("train", "Stopping", "Drained").silent_since == since
    wait_for(lambda: "delete cluster east --force" in drain.log)
    assert "--force" in fresh.run("delete", "cluster", "east", code=1).stderr
    assert "may now run twice" in fresh.run("delete", "cluster", "east", "--force").stderr
    fresh.agent(cluster("west"))
    moved = fresh.wait_until_running("train", pods=2)
    assert (moved.cluster, moved.reason, moved.silent_since) == ("west", None, None)

    fresh.agent(cluster("east"))
    wait_for(lambda: fresh.live_pods("train") == fresh.starts("train")[1:], "the first pod to be stopped")
    fresh.finish("train")
    assert len(fresh.wait_until("train", "Succeeded").attempts) == 2
