"""`fleet`, and `apply` with `--diff` and `--prune`, on a dispatcher that only these tests change."""

from dataclasses import replace

import pytest

from dispatcher.client import AsyncClient, Channel, FieldChange, Fleet, Invalid, QueueSpec
from tests.cli.conftest import Commands
from tests.support.live import LiveService
from tests.support.stored import FULL_CLUSTER, FULL_QUEUE, FULL_SETTINGS

EMPTY = "{clusters: [], flavors: [], channels: [], queues: [{name: default}], priorityClasses: {}}"
TEAMS = """
clusters: [{name: east, cost: 2}, {name: west}]
flavors: [{name: h100, nodeSelector: {model: h100}}]
priorityClasses: {high: 10, low: -1}
queues:
  - {name: vision, namespaces: [vision], capability: {cpu: 8}, maxTimeLimit: 90m}
  - {name: speech, weight: 2}
"""
VOLCANO = (
    "{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: vision}, spec: {weight: 3}}"
)
RESET = [
    "weight: 1 -> 3",
    "capability.cpu: 8 -> (none)",
    "maxTimeLimit: 1h30m -> (none)",
    "namespaces: [vision] -> [default]",
]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("configuration")) as service:
        service.serve()
        yield service


@pytest.fixture
def run(own):
    run = Commands(own)
    run("apply", "-", "--prune", input=EMPTY)
    run("apply", "-", input=TEAMS)
    return run


def test_a_fleet_with_every_field_is_printed_and_taken_back_unchanged(own, run):
    odd = QueueSpec("010", weight=1e-6, min_runtime=0.25, capability={"cpu": 2**50 - 1, "memory": 2**30 + 1})
    own.client.apply(
        Fleet(
            clusters=(FULL_CLUSTER.spec,),
            queues=(FULL_QUEUE, QueueSpec(FULL_QUEUE.parent), odd, QueueSpec("no", kinds=('"#\\é',))),
            flavors=FULL_SETTINGS.flavors,
            channels=(Channel("team", "$(TEAM_URL)"),),
            usage_half_life=90_061,
            admin_groups=FULL_SETTINGS.admin_groups,
        )
    )
    whole = own.client.fleet()
    assert FULL_QUEUE in whole.queues and odd in whole.queues and FULL_CLUSTER.spec in whole.clusters
    for text in (run("fleet").stdout, run("fleet", "-o", "json").stdout):
        assert "owner" not in text and "token:" not in text
        assert run("apply", "-", "--prune", "--diff", input=text).stdout == ""
        run("apply", "-", "--prune", input=EMPTY[:-1] + ", usageHalfLife: 1d, adminGroups: []}")
        assert own.client.fleet().admin_groups == ()
        run("apply", "-", input=text)
        assert own.client.fleet() == whole


def test_the_diff_the_dry_run_and_the_audit_show_what_a_volcano_queue_resets(own, run):
    before = run("fleet").stdout
    lines = ["~ queue vision", *(f"    {line}" for line in RESET)]
    assert run("apply", "-", "--diff", input=VOLCANO).stdout.splitlines() == lines
    assert run("apply", "-", "--dry-run", input=VOLCANO).stdout.splitlines()[-5:] == lines
    [change] = run.json("apply", "-", "--dry-run", input=VOLCANO)["changes"]
    assert {"field": "namespaces", "before": ["vision"], "after": ["default"]} in change["fields"]
    assert {"field": "capability.cpu", "before": 8, "after": None} in change["fields"]
    assert run("fleet").stdout == before
    run("apply", "-", input=VOLCANO)
    assert f"queue vision was set: {'; '.join(RESET)}" in run("audit", "--queue", "vision").stdout


def test_pools_people_and_the_order_of_flavors_are_compared_and_printed(run):
    file = """
adminGroups: [%s]
clusters: [{name: east, pools: [{name: gpu, max: %s, resources: {cpu: 8}, taints: [{key: spot}]}%s]}]
flavors: [%s]
queues: [{name: speech, users: [%s], groups: [ml], adopt: true, aliases: [default/gpu]}]
"""
    run("apply", "-", input=file % ("ops", 2, "", "{name: a}, {name: b}", "ada"))
    pool = ", {name: cpu, max: 1, resources: {cpu: 2}, provisionTime: 90s}"
    changed = file % ("", 3, pool, "{name: b}, {name: a}", "ada, bob")
    assert run("apply", "-", "--diff", input=changed).stdout.splitlines() == [
        "~ cluster east",
        "    pools.cpu: (none) -> {name: cpu, max: 1, resources: {cpu: 2}, provisionTime: 1m30s}",
        "    pools.gpu.max: 2 -> 3",
        "~ queue speech",
        "    users: [ada] -> [ada, bob]",
        "~ settings",
        "    adminGroups: [ops] -> []",
        "    flavors: [h100, a, b] -> [h100, b, a]",
    ]
    run("apply", "-", "--prune", input=changed)
    printed = run("fleet").stdout
    run("apply", "-", "--prune", input=EMPTY)
    run("apply", "-", input=printed)
    assert run("apply", "-", "--prune", "--diff", input=changed).stdout == ""


def test_pruning_deletes_only_from_the_lists_that_the_file_has(own, run):
    file = "{queues: [{name: speech, weight: 2}], priorityClasses: {high: 10}, flavors: [], clusters: }"
    before = own.client.fleet()
    assert run("apply", "-", "--diff", input=file).stdout == ""
    for flag in ("--diff", "--dry-run"):
        shown = set(run("apply", "-", "--prune", flag, input=file).stdout.splitlines())
        assert {"- queue vision", "- flavor h100", "    priorityClasses.low: -1 -> (none)"} <= shown
    assert own.client.fleet() == before
    assert "Deleted the queue vision." in run("apply", "-", "--prune", input=file).stdout
    kept = (QueueSpec("default"), QueueSpec("speech", weight=2))
    assert own.client.fleet() == replace(before, queues=kept, flavors=(), priority_classes={"high": 10})


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "https://hooks.slack.com/services/T0HIDE/B0HIDE/x0HIDExx",
            "https://hooks.slack.com/services/***/***/***",
        ),
        ("tgram://123456789:HIDE_abcdefg/42", "tgram://***:***/42"),
        (
            "json://127.0.0.1/a?+Authorization=HIDE&-key=$(KEY)",
            "json://127.0.0.1/a?+Authorization=***&-key=$(KEY)",
        ),
    ],
)
def test_a_credential_in_a_channel_s_url_is_never_shown(own, run, url, shown):
    file = f"channels: [{{name: team, url: '{url}'}}]"
    diff = run("apply", "-", "--diff", input=file).stdout
    run("apply", "-", input=file)
    printed = run("fleet").stdout
    assert shown in printed and "HIDE" not in diff + printed + run("audit").stdout
    assert run.json("apply", "-", "--prune", input=printed)["changes"] == []
    assert run("apply", "-", "--diff", input=file).stdout == ""
    assert "~ channel team" in run("apply", "-", "--diff", input=file.replace("HIDE", "NEW1")).stdout
    run("delete", "channel", "team")
    assert "hides a credential" in run("apply", "-", input=printed, code=2).stderr


async def test_the_asynchronous_client(own, run):
    async with AsyncClient(own.address, own.admin_token, ca="") as client:
        whole = await client.fleet()
        fewer = replace(whole, clusters=())
        assert (await client.diff(fewer)).changes == []
        expected = (await client.diff(fewer, prune=True)).changes
        assert [(each.action, each.name, each.fields) for each in expected] == [
            ("delete", "east", (FieldChange("cost", "2", None),)),
            ("delete", "west", ()),
        ]
        assert (await client.preview_apply(fewer, prune=True)).changes == expected
        assert (await client.apply(Fleet(), prune=True)).changes == []
        assert (await client.apply(fewer, prune=True)).changes == expected
        with pytest.raises(Invalid, match="prune"):
            await client.apply(fewer, prune="no")
