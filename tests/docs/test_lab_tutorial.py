"""The lab's tutorial is followed on hosts in namespaces, and that lab is then put through faults."""

import json
import re
import time

import pytest

from tests.support.lab.hosts import ADDRESSES, COMMAND_SECONDS
from tests.support.manual import steps

pytestmark = pytest.mark.timeout(900)

_PLACEHOLDERS = {
    "THE_FINGERPRINT": r"Fingerprint: +(\S+)",
    "THE_MACHINES_TOKEN": r"^machines: (\S+)",
    "ADAS_TOKEN": r"^ada: (\S+)",
}
# In its first attempt it all-reduces until that fails, as it does once its peer has restarted.
ALL_REDUCE = """
import os, time, torch
torch.distributed.init_process_group("gloo")
step = 0
while step == 0 or (os.environ["DISPATCHER_ATTEMPT"] == "1" and step < 10_000):
    torch.distributed.all_reduce(total := torch.ones(1))
    step += 1
    print("step", step, "sum", int(total), "at", os.environ["MASTER_ADDR"], flush=True)
    time.sleep(0.2)
"""


def eventually(look, is_right):
    give_up_at = time.monotonic() + COMMAND_SECONDS
    while not is_right(seen := look()):
        assert time.monotonic() < give_up_at, seen
    return seen


def follow(host, step, commands):
    output = host.type(commands)
    last = commands.splitlines()[-1]
    if "enable --now dispatcher\n" in commands:
        host.wait_for_journal("The dispatcher is ready")
    elif step.missing_from(output) and last in ("dispatcher nodes", "dispatcher jobs"):
        output = eventually(lambda: host.type(last), lambda seen: not step.missing_from(seen))
    assert step.missing_from(output) == [], output
    return output


@pytest.fixture(scope="module")
def lab(lab_hosts):
    install, *rest = steps("docs/tutorials/set-up-a-lab.md")
    assert "pip install" in install.commands  # The hosts have no network for that, and come with both.
    values = {}
    for step in rest:
        where, _, commands = step.commands.partition("\n")
        for placeholder, value in values.items():
            commands = commands.replace(placeholder, value)
        for name in re.fullmatch(r"# On (?:the )?(\w+)(?: and (\w+))?", where).groups(""):
            output = follow(lab_hosts[name], step, commands) if name else ""
            found = {key: re.search(pattern, output, re.MULTILINE) for key, pattern in _PLACEHOLDERS.items()}
            values |= {key: match[1] for key, match in found.items() if match}
    return lab_hosts


def ask(lab, command):
    return json.loads(lab["laptop"].type(f"dispatcher {command} -o json 2> /dev/null"))


def states(lab):
    return {node["name"]: node["state"] for node in ask(lab, "nodes")}


def test_the_tutorial_leaves_a_lab_whose_machines_know_their_addresses_and_whose_jobs_see_no_secret(lab):
    assert {node["name"]: node["address"] for node in ask(lab, "nodes")} == {
        name: ADDRESSES[name] for name in ("m1", "m2")
    }
    private = "/var/lib/dispatcher/token /etc/dispatcher/agent.env /etc/dispatcher/*.key"
    script = f"whoami; for file in {private}; do test ! -r $file || echo can read $file; done"
    output = lab["laptop"].type(f"dispatcher run --pods 2 --gpus 2 --upload examples/lab -- sh -c '{script}'")
    assert (output.count("] batch\n"), "can read" in output) == (2, False)


def test_a_training_outlasts_a_pulled_cable_and_starts_again_after_a_machine_restarts(lab):
    laptop, m2 = lab["laptop"], lab["m2"]
    laptop.type(f"mkdir code; cat > code/reduce.py <<'END'{ALL_REDUCE}END")
    laptop.type(
        "dispatcher run --name reduce --pods 2 --gpus 2 --upload code --detach -- "
        "/opt/torch/bin/torchrun --nproc-per-node 1 reduce.py"
    )

    def last_step():
        found = re.findall(r"step (\d+) sum 2 at 10.77.0.1", laptop.type("dispatcher logs reduce --tail 1"))
        return max(map(int, found), default=0)

    eventually(last_step, bool)
    m2.set_cable("down")
    eventually(lambda: states(lab), {"m1": "ready", "m2": "silent"}.__eq__)
    job = ask(lab, "show reduce")
    assert (job["state"], job["reason"]) == ("Running", "Silent")
    assert "m1\n" in laptop.type("dispatcher run -- printenv DISPATCHER_NODE")
    m2.set_cable("up")
    eventually(lambda: states(lab), {"m1": "ready", "m2": "ready"}.__eq__)
    stalled_at = last_step()
    eventually(last_step, lambda step: step > stalled_at)
    assert len(ask(lab, "show reduce")["attempts"]) == 1

    m2.power_off()
    m2.boot()
    laptop.type("dispatcher wait reduce")
    attempts = [(each["outcome"], each["reason"]) for each in ask(lab, "show reduce")["attempts"]]
    assert attempts == [("preempted", "Disrupted"), ("succeeded", None)]
