"""`dispatcher up` starts everything, and leaves nothing behind."""

import os
import re
import shutil
import signal
import socket
from http.client import HTTPConnection
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
import pytest

from tests.support.certificates import make_certificate
from tests.support.live import GATED, cluster, is_alive, wait_for
from tests.support.terminal import Terminal

ONE_CLUSTER = {"clusters": [cluster("east")]}
ANY_PORTS = ("--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")


def agents(service):
    return psutil.Process(service.dispatcher.pid).children()


def test_with_no_fleet_it_serves_this_machine_and_says_what_to_type(fresh):
    up = fresh.start("up", *ANY_PORTS)
    wait_for(lambda: "Ctrl-C" in up.output)
    fresh.address = re.search(r"Address: +(\S+)", up.output)[1]
    steps = re.search(r"another terminal:\n(.*)Ctrl-C", up.output, re.DOTALL)[1]
    assert f"export DISPATCHER_ADDRESS={fresh.address}" in steps
    assert re.search(r"hello .* Succeeded .* local", fresh.shell(steps))
    web = HTTPConnection(re.search(r"Dashboard: +http://(\S+)/sign-in", up.output)[1])
    web.request("GET", "/healthz")
    assert web.getresponse().status == 200
    web.close()
    assert up.stop(signal.SIGHUP) == 0
    assert fresh.processes() == []


def test_only_a_link_that_is_printed_on_a_terminal_can_change_jobs(fresh):
    def has_buttons(link):
        browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
        browser.open(link).close()
        with browser.open(urljoin(link, "/jobs/big")) as page:
            return b">Hold<" in page.read()

    fleet = {"clusters": [{"name": "elsewhere"}]}
    up = fresh.up(fleet)
    fresh.client.submit(fresh.job("big"))
    assert not has_buttons(up.ready["dashboard"])
    up.stop()
    with Terminal(fresh, "up", "fleet.yaml", *ANY_PORTS) as terminal:
        assert has_buttons(terminal.expect(r"Dashboard: +(\S+)\r")[1].decode())


def test_ctrl_c_leaves_no_process_and_the_next_up_runs_the_jobs_again(fresh):
    fleet = {"clusters": [cluster("east"), cluster("west", cpu=1), {"name": "elsewhere"}]}
    up = fresh.up(fleet)
    assert [status.connected for status in fresh.client.clusters()] == [True, False, True]
    fresh.client.submit(fresh.job("gang", count=2, script=f"sleep 600 & {GATED}"), fresh.job("single"))
    fresh.wait_until_running("gang", pods=2)
    fresh.wait_until_running("single")
    assert up.stop(signal.SIGINT) == 0
    assert fresh.processes() == []
    assert "Traceback" not in up.log

    fresh.finish("single")
    up = fresh.up(fleet)
    assert [attempt.outcome for attempt in fresh.wait_until("single", "Succeeded").attempts] == [
        "preempted",
        "succeeded",
    ]
    assert up.stop(signal.SIGTERM) == 0
    assert fresh.processes() == []


def test_a_second_ctrl_c_kills_pods_that_ignore_the_first(fresh):
    up = fresh.up(ONE_CLUSTER)
    fresh.client.submit(fresh.job("stubborn", script=f"trap '' TERM; {GATED}", grace="1h"))
    fresh.wait_until_running("stubborn")
    os.killpg(up.pid, signal.SIGINT)
    wait_for(lambda: "Ctrl-C again" in up.log)
    assert fresh.live_pods("stubborn")
    assert up.stop(signal.SIGINT) == 0
    assert fresh.processes() == []


def test_a_dead_agent_is_restarted_even_if_only_to_stop_its_pods(fresh):
    up = fresh.up(ONE_CLUSTER)
    fresh.client.submit(fresh.job("first"), fresh.job("second"))
    fresh.wait_until_running("first")
    fresh.wait_until_running("second")
    agents(fresh)[0].kill()
    fresh.finish("first")
    assert len(fresh.wait_until("first", "Succeeded").attempts) == 1
    assert len(fresh.live_pods("second")) == 1

    agents(fresh)[0].kill()
    assert up.stop(signal.SIGINT) == 0
    assert fresh.processes() == []


def test_jobs_run_on_when_it_is_killed_outright_and_the_next_up_takes_them_up(fresh):
    up = fresh.up(ONE_CLUSTER)
    fresh.client.submit(fresh.job("finishes"), fresh.job("runs-on"))
    fresh.wait_until_running("finishes")
    fresh.wait_until_running("runs-on")
    [agent] = agents(fresh)
    assert up.stop(signal.SIGKILL) == -signal.SIGKILL
    wait_for(lambda: not is_alive(agent.pid), "the agent to exit")

    up = fresh.up(ONE_CLUSTER)
    fresh.finish("finishes")
    assert len(fresh.wait_until("finishes", "Succeeded").attempts) == len(fresh.starts("finishes")) == 1
    assert fresh.live_pods("runs-on") == fresh.starts("runs-on")
    assert up.stop(signal.SIGINT) == 0
    assert fresh.processes() == []


def test_a_deleted_cluster_stays_deleted_until_the_next_up(fresh):
    fleet = {"clusters": [cluster("east"), cluster("west", cost=2)]}
    up = fresh.up(fleet)
    fresh.client.delete_cluster("west")
    [east] = wait_for(lambda: len(left := agents(fresh)) == 1 and left)
    east.kill()  # its return takes as long as that of `west` would have
    wait_for(lambda: up.log.count("cluster east: connected") == 2)
    assert [status.cluster.spec.name for status in fresh.client.clusters()] == ["east"]
    assert len(agents(fresh)) == 1
    assert "agent of west exited" not in up.log
    assert up.stop() == 0
    assert fresh.processes() == []
    stamps = re.findall(r"^(.*) (INFO|WARNING) ", up.log, re.MULTILINE)
    assert {level for _, level in stamps} == {"INFO", "WARNING"}  # of the agents, and of `up`
    assert len({re.sub(r"\d", "0", stamp) for stamp, _ in stamps}) == 1

    fresh.up(fleet)
    assert [(s.cluster.spec.cost, s.connected) for s in fresh.client.clusters()] == [(1, True), (2, True)]


def test_with_a_clusters_records_gone_it_serves_on_so_that_its_cure_can_be_followed(fresh):
    fleet = {"clusters": [cluster("east"), cluster("west")]}
    assert fresh.up(fleet).stop() == 0
    shutil.rmtree(fresh.home / "clusters" / "west")
    up = fresh.up(fleet)
    assert up.ready["clusters"] == ["east"]
    fresh.shell(re.search(r"Warning: .* run `(.*?)`", up.log)[1])
    assert up.stop() == 0
    assert fresh.up(fleet).ready["clusters"] == ["east", "west"]


def test_with_tls_only_clients_that_trust_the_certificate_get_in(fresh):
    certificate, key = make_certificate(fresh.folder)
    stranger, _ = make_certificate(fresh.folder, "stranger")
    fresh.environment["DISPATCHER_CA"] = str(certificate)
    fresh.up(ONE_CLUSTER, "--tls-cert", certificate, "--tls-key", key)
    assert fresh.client.clusters()[0].connected
    [line] = fresh.run("jobs", code=3, DISPATCHER_CA=str(stranger)).stderr.splitlines()
    assert "certificate is not trusted" in line
    assert "DISPATCHER_CA" in line


def test_a_second_up_in_one_home_is_refused_and_harms_nothing(service):
    [line] = service.run("up", *ANY_PORTS, code=1).stderr.splitlines()
    assert "another dispatcher" in line
    assert all(status.connected for status in service.client.clusters())


@pytest.mark.parametrize("flag", ["--listen", "--web"])
def test_a_port_in_use_gets_a_plain_message(fresh, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        [line] = fresh.run("up", *ANY_PORTS, flag, address, code=1).stderr.splitlines()
    assert address in line
    assert flag in line
    assert fresh.processes() == []


@pytest.mark.parametrize(("queue", "field"), [({"wieght": 1}, "wieght"), ({"parent": "missing"}, "parent")])
def test_a_bad_fleet_is_exit_2(fresh, queue, field):
    fresh.write("fleet.yaml", {**ONE_CLUSTER, "queues": [{"name": "q", **queue}]})
    [line] = fresh.run("up", "fleet.yaml", *ANY_PORTS, code=2).stderr.splitlines()
    assert "fleet.yaml" in line
    assert field in line
    assert fresh.processes() == []
