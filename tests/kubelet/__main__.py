"""Runs pytest inside the rig, and then checks that the machine is as it was. The arguments are pytest's."""

import os
import signal
import subprocess
import sys
import tempfile

from tests.kubelet.rig import isolation, machine


def run_in_rig(cgroup, arguments):
    if sys.platform != "linux" or os.geteuid():
        raise isolation.Refused("the rig needs root, on Linux")
    # Sockets' paths have a short limit, so the folder is not under TMPDIR.
    with isolation.rigs_cgroups(cgroup), tempfile.TemporaryDirectory(prefix="rig-", dir="/tmp") as folder:
        isolation.check_allowed(cgroup, folder)
        pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
        command = isolation.in_rig(cgroup, folder, [*pytest, "--timeout=600", *arguments])
        variables = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        variables |= {isolation.FOLDER_VARIABLE: folder, "TMPDIR": folder, "HOME": folder}
        return subprocess.run(command, env=variables, check=False).returncode


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the cgroups are removed
    cgroup = f"dispatcher-rig-{os.getpid()}"
    before = machine.facts(cgroup) if sys.platform == "linux" else set()
    try:
        code = run_in_rig(cgroup, sys.argv[1:])
    except isolation.Refused as refusal:
        print(f"Skipped the tests on a real kubelet: {refusal}")
        return 0
    after = machine.facts(cgroup)
    for fact in sorted(before ^ after):
        print(f"The machine has changed: {'now' if fact in after else 'before'}, {fact}")
    if before == after:
        print("The machine is as it was.")
    return code or int(before != after)


sys.exit(main())
