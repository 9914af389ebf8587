"""Prometheus's own promtool checks the example rules, and plays an incident to each of them."""

import json

import yaml

from tests.support.control_plane.programs import ROOT

RULES = ROOT / "deploy/alerts.yaml"

# A busy fleet with nothing wrong. Each series has a sample a minute for two hours: A+Bx120 starts at A and
# grows by B.
HEALTHY = {
    'up{job="dispatcher",instance="leader"}': "1x120",
    'up{job="dispatcher",instance="standby"}': "1x120",
    'up{job="other"}': "0x120",
    'dispatcher_healthy{instance="leader"}': "1x120",
    'dispatcher_healthy{instance="standby"}': "0x120",
    "dispatcher_awaiting_recovery": "0x120",
    'dispatcher_cluster_connected{cluster="east"}': "1x120",
    'dispatcher_cluster_cordoned{cluster="east"}': "0x120",
    'dispatcher_queue_deserved{queue="a",resource="cpu"}': "10x120",
    'dispatcher_queue_allocated{queue="a",resource="cpu"}': "6x120",
    'dispatcher_queue_waiting_jobs{queue="a"}': "3x120",
    'dispatcher_admissions_total{queue="a"}': "0+10x120",
    'dispatcher_evictions_total{queue="a",reason="Preempted"}': "0+1x120",
    'dispatcher_evictions_total{queue="a",reason="Reclaimed"}': "0+1x120",
    'dispatcher_endings_total{queue="a",state="Succeeded"}': "0+5x120",
    'dispatcher_endings_total{queue="a",state="Failed"}': "0+2x120",
    'dispatcher_commit_seconds_bucket{le="1.0"}': "0+1000x120",
    'dispatcher_commit_seconds_bucket{le="2.5"}': "0+1001x120",
    'dispatcher_commit_seconds_bucket{le="+Inf"}': "0+1001x120",
}
LEADER, EAST = 'dispatcher_healthy{instance="leader"}', 'dispatcher_cluster_connected{cluster="east"}'
QUARANTINED = 'dispatcher_node_quarantined{cluster="east",node="gpu-3"}'
ALLOCATED = 'dispatcher_queue_allocated{queue="a",resource="cpu"}'

# What differs from the healthy fleet, and the only alert that is then firing at the end.
SITUATIONS = {
    "nothing is wrong": ({}, None),
    "the leader has failed": ({LEADER: "1x110 0x9"}, "DispatcherHasNoLeader"),
    "the leader has vanished": ({LEADER: "1x110 stale"}, "DispatcherHasNoLeader"),
    "the leader is restarting": ({LEADER: "1x119 0"}, None),
    "the standby is down": ({'up{job="dispatcher",instance="standby"}': "0x120"}, "DispatcherIsNotScraped"),
    "a backup was restored": ({"dispatcher_awaiting_recovery": "0x119 1"}, "DispatcherAwaitsRecovery"),
    "the standby has its own key": ({"dispatcher_wrong_key": "0x119 1"}, "DispatcherHasWrongKey"),
    "an agent is silent": ({EAST: "1x110 0x9"}, "ClusterIsDisconnected"),
    "a machine is silent": (
        {'dispatcher_cluster_silent_nodes{cluster="east"}': "0x110 1x9"},
        "MachineIsSilent",
    ),
    "an agent is restarting": ({EAST: "1x118 0x1"}, None),
    "a cordoned cluster is off": (
        {EAST: "0x120", 'dispatcher_cluster_cordoned{cluster="east"}': "1x120"},
        None,
    ),
    "a bad node is being tried again": ({QUARANTINED: "_x100 1x9 stale"}, "NodeIsQuarantined"),
    "that node has long been well": ({QUARANTINED: "1x30 stale"}, None),
    "a queue gets too little": ({ALLOCATED: "4x120"}, "QueueIsStarved"),
    "it has only just begun to": ({ALLOCATED: "6x90 4x29"}, None),
    "it has no job waiting": (
        {ALLOCATED: "4x120", 'dispatcher_queue_waiting_jobs{queue="a"}': "0x120"},
        None,
    ),
    "evictions of two kinds add up": (
        {'dispatcher_evictions_total{queue="a",reason="Reclaimed"}': "0+2x120"},
        "QueueIsEvictedOften",
    ),
    "most jobs fail": ({'dispatcher_endings_total{queue="a",state="Failed"}': "0+6x120"}, "QueueFailsOften"),
    "a channel is down": (
        {
            'dispatcher_channel_waiting_messages{channel="team"}': "2x120",
            'dispatcher_notifications_total{channel="team",result="failed"}': "0+1x120",
        },
        "ChannelFails",
    ),
    "the disk is slow": ({'dispatcher_commit_seconds_bucket{le="1.0"}': "0+900x120"}, "CommitsAreSlow"),
}


def test_the_rules_are_well_formed(promtool):
    promtool("check", "rules", "--lint-fatal", RULES)


def test_each_rule_has_an_incident():
    [group] = yaml.safe_load(RULES.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {alert for _, alert in SITUATIONS.values() if alert}


def test_each_alert_fires_in_its_incident_and_in_no_other(promtool, tmp_path):
    tests = [
        {
            "name": name,
            "interval": "1m",
            "input_series": [{"series": key, "values": values} for key, values in (HEALTHY | change).items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "2h",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for name, (change, alert) in SITUATIONS.items()
    ]
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [str(RULES)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.json")
