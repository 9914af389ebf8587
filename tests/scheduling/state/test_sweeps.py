"""A sweep's key is stored, so it must not change when the dispatcher restarts."""

import json
import os
import subprocess
import sys
from dataclasses import replace

from dispatcher.scheduling.cache.node_records import sweep_of
from dispatcher.store.schema.documents import TERMS
from tests.support.explain import Desk
from tests.support.scenarios import cluster, job, nodes, pods

_AFTER_A_RESTART = """if True:
    import json, sys
    from dispatcher.model.jobs import Job
    from dispatcher.scheduling.cache.node_records import sweep_of
    from dispatcher.store.schema.documents import TERMS
    print(sweep_of(Job("j", 0, "run7", "", "default", 0, TERMS.load(json.load(sys.stdin)), 61, 61)))
"""


def test_another_process_derives_the_same_key_from_the_stored_terms():
    desk = Desk([cluster("lab", nodes(cpu=1))])
    tolerations = [{"key": "spot", "operator": "Exists", "effect": "NoSchedule"}]
    desk.put(job("run1", pods(cpu=1, gpu=1, nodeSelector={"a": "b"}, tolerations=tolerations), timeLimit=60))
    mine = desk.job("run1")
    gang = replace(mine.terms.gang, needs=frozenset("abcdefgh"))
    mine = replace(mine, owner="", submitted_at=119, terms=replace(mine.terms, gang=gang, grace=5))
    theirs = subprocess.check_output(
        (sys.executable, "-c", _AFTER_A_RESTART),
        input=json.dumps(TERMS.dump(mine.terms)),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        text=True,
    )
    assert theirs == f"{sweep_of(mine)}\n"
