"""The container that holds a pod's files, and the scripts that the agent runs in it. It does no I/O.

It is an init container, which holds the job back until the agent has filled the working directory. With
outputs it stays as a sidecar. Kubernetes stops a sidecar last, and this one stays until they are saved.

The container and the agent tell each other how far they are by making these files in a volume of its own:

    ready      the agent has filled the directory
    stopping   the kubelet has begun to stop the pod
    ended      the job's containers have ended
    done       the agent needs the container no more
"""

from __future__ import annotations

import math

from agent.kubernetes.api import labels
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.files import output_paths
from dispatcher.model.specs import JobSpec

WORK = "/dispatcher/work"
NOT_NOW = 75  # A script's exit code if its work is done already, or cannot be done yet.
# An archive that is cut off between two files looks complete, so each ends with one of these.
LAST_MEMBER = ".dispatcher-archive-is-complete"  # On its way to a pod.
END_MARK = b"the archive is complete"  # On its way back.

_CONTROL = "/dispatcher/control"
_GRACE = "terminationGracePeriodSeconds"
_NOBODY = 65534
_HOUR = 3_600
_NOTHING = {"cpu": "0", "memory": "0"}  # Without these, a quota would refuse it or a LimitRange add some.

# The pod's grace period includes the time for saving, so the job's own grace is enforced here. The kill
# reaches every other process in the pod's PID namespace, and is left out if the pod uses its node's.
_MAIN = f"""
cd {_CONTROL}; rm -f ended; trap 'ended=1' TERM
until [ -e ready ]; do [ -z "$ended" ] || exit 0; sleep 0.1; done
[ -n "$OUTPUTS" ] || exit 0
until [ -n "$ended" ]; do
    if [ -e stopping ] && [ -n "$GRACE" ]; then
        : ${{kill_at:=$((`date +%s` + GRACE))}}
        if [ `date +%s` -gt $kill_at ]; then kill -9 -1; GRACE=; fi
    fi
    sleep 1 & wait $!
done
touch ended
until [ -e done ]; do sleep 0.1; done
"""
# The probe waits, because each failure would be an event that looks like the reason why the pod is stuck.
_AWAIT_READY = f"until [ -e {_CONTROL}/ready ]; do sleep 0.1; done"
# The job's containers may run as any user, so everyone in the pod may write to what is unpacked.
UNPACK = f"""
[ ! -e {_CONTROL}/ready ] || exit {NOT_NOW}
umask 0; cd {WORK} && find . -mindepth 1 -maxdepth 1 -exec rm -rf {{}} + && tar -xof - &&
    rm {LAST_MEMBER} && touch {_CONTROL}/ready
"""
LET_RUN = f"touch {_CONTROL}/ready"
LET_GO = f"touch {_CONTROL}/done"
# This sets the arguments to those outputs that exist, and that are not reached through a link.
_WITH_OUTPUTS = f"""
cd {WORK} || exit; set -f; IFS='
'
for path in $OUTPUTS; do
    parent=`dirname "./$path"`
    [ -e "./$path" ] || [ -L "./$path" ] || {{ echo "'$path' does not exist" >&2; continue; }}
    if [ "`cd -P "$parent" && pwd`" = "{WORK}${{parent#.}}" ]; then set -- "$@" "./$path"
    else echo "$path is behind a link" >&2; fi
done
"""
LIST_ONCE_ENDED = f"""
for _ in `seq 100`; do [ ! -e {_CONTROL}/ended ] || break; sleep 0.2; done
[ -e {_CONTROL}/ended ] || exit {NOT_NOW}
{_WITH_OUTPUTS}
[ $# = 0 ] || find "$@" -exec stat -c '%s %f %n' {{}} + | head -n 100000
"""
PACK = f"""{_WITH_OUTPUTS}
if [ $# = 0 ]; then head -c 1024 /dev/zero; else tar -cf - "$@"; fi
[ $? -lt 126 ] && printf '{END_MARK.decode()}'
"""


def add_to(pod: Json, job: JobSpec, image: str) -> None:
    """Changes a pod's spec in place. Its grace period must be the job's own so far."""
    work = {"name": labels.FILES, "mountPath": WORK}
    control = {"name": f"{labels.FILES}-control", "mountPath": _CONTROL}
    for container in (*(pod.get("initContainers") or ()), *pod["containers"]):
        container["volumeMounts"] = [*(container.get("volumeMounts") or ()), work]
    pod["containers"][0]["workingDir"] = WORK
    pod["volumes"] = [
        *(pod.get("volumes") or ()),
        *({"name": m["name"], "emptyDir": {}} for m in (work, control)),
    ]
    variables = {"OUTPUTS": "\n".join(output_paths(job.outputs)), "GRACE": ""}
    helper = {
        "name": labels.FILES,
        "image": image,
        "command": ["sh", "-c", _literal(_MAIN)],
        "volumeMounts": [work, control],
        "resources": {"requests": _NOTHING},
        "securityContext": _security_context(pod),
    }
    if job.outputs:
        grace = math.ceil(job.grace) if pod.get(_GRACE) is None else pod[_GRACE]
        pod[_GRACE] = grace + math.ceil(job.save_timeout or 0)
        if not pod.get("hostPID"):
            pod["shareProcessNamespace"], variables["GRACE"] = True, str(grace)
        probe = {"periodSeconds": 1, "timeoutSeconds": _HOUR, "failureThreshold": _HOUR}
        helper |= {
            "restartPolicy": "Always",
            "startupProbe": {"exec": {"command": ["sh", "-c", _AWAIT_READY]}, **probe},
            "lifecycle": {"preStop": {"exec": {"command": ["touch", f"{_CONTROL}/stopping"]}}},
        }
    helper["env"] = [{"name": name, "value": _literal(value)} for name, value in variables.items()]
    pod["initContainers"] = [helper, *(pod.get("initContainers") or ())]


def _security_context(pod: Json) -> Json:
    """The first container's, so that it may read that one's files, and is admitted wherever that one is."""
    context = {**(pod["containers"][0].get("securityContext") or {}), "readOnlyRootFilesystem": True}
    context.pop("privileged", None)
    effective = {**(pod.get("securityContext") or {}), **context}
    if effective.get("runAsNonRoot") and effective.get("runAsUser") is None:
        context["runAsUser"] = _NOBODY
    return context


def _literal(text: str) -> str:
    return text.replace("$", "$$")  # Otherwise Kubernetes would expand it.
