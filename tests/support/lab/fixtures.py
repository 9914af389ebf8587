import os
import shutil
from contextlib import ExitStack

import pytest

from tests.support.missing import give_up


@pytest.fixture(scope="module")
def lab_hosts(tmp_path_factory):
    """The hosts `m1`, `m2` and `laptop`, by name."""
    from tests.support.lab.hosts import ADDRESSES, TORCH, Host, Refused, Switch

    if os.geteuid():
        pytest.skip("hosts in namespaces need root")
    if not ((TORCH / "bin/torchrun").exists() and shutil.which("ip")):
        give_up("PyTorch or iproute2 not found; run `make test-lab`")
    folder, hosts = tmp_path_factory.mktemp("lab"), {}
    with ExitStack() as stack:
        try:
            stack.callback((switch := Switch()).close)
            for name in ADDRESSES:
                hosts[name] = Host(name, folder, switch)
                stack.callback(hosts[name].power_off)
        except Refused as refusal:
            pytest.skip(f"this machine does not allow hosts in namespaces: {refusal}")
        yield hosts
        for host in hosts.values():
            print(f"--- {host.name}\n{host.journal()[-6000:]}")  # shown if a test failed
