"""What the Kubernetes agent makes of a pod's tar stream, and what it adds to a pod."""

import io
import tarfile

import pytest

from agent.kubernetes.files import archives, container
from dispatcher.api.errors import Unavailable
from dispatcher.api.files import index_from_proto
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model.errors import Conflict
from dispatcher.model.specs import JobSpec


class Recorder:
    """Stands in for a dispatcher that has every block."""

    index = None

    def call(self, method, request):
        if method == "PutIndex":
            self.index = index_from_proto(request.index)
            return pb.PutIndexResponse()
        return pb.FindMissingBlocksResponse()


def archive(*members):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            member.size = 0 if link else 4
            tar.addfile(member, io.BytesIO(b"data"))
    return written.getvalue() + container.END_MARK


def store(data, link):
    pieces = (data[start : start + 700] for start in range(0, len(data), 700))
    return archives.store(lambda: next(pieces, b""), link, "attempt", "main-0")


def test_only_what_stays_within_the_folder_is_saved():
    members = [("./a/b", ""), ("../up", ""), ("here", "."), ("here/c", ""), ("out", "here/.."), ("a/b", "")]
    left_out = store(archive(*members), link := Recorder())
    assert [entry.path for entry in link.index] == ["a", "a/b", "here"]
    assert list(left_out) == ["../up", "here/c", "out", "a/b"]


@pytest.mark.parametrize("length", [0, 514, 1024, 2048])
def test_a_stream_that_breaks_off_replaces_nothing_and_is_tried_again(length):
    with pytest.raises(Unavailable):
        store(archive(("a", ""), ("b", ""))[:length], link := Recorder())
    assert link.index is None


def test_a_huge_header_is_not_read_into_memory():
    with pytest.raises(Conflict, match="overlong header"):
        store(archive(("x" * 2**17, "")), Recorder())


@pytest.mark.parametrize("of_node", [False, True])
def test_the_added_container_kills_nothing_in_its_node_s_pid_namespace(of_node):
    pod = {"hostPID": of_node, "securityContext": {"runAsNonRoot": True}, "containers": [{"name": "main"}]}
    container.add_to(pod, JobSpec("job", (), grace=5, outputs=("$(HOME)",), save_timeout=60), "busybox")
    [added] = pod["initContainers"]
    assert {each["name"]: each["value"] for each in added["env"]} == {
        "OUTPUTS": "$$(HOME)",
        "GRACE": "" if of_node else "5",
    }
    assert pod.get("shareProcessNamespace", False) != of_node
    assert (pod["terminationGracePeriodSeconds"], added["securityContext"]["runAsUser"]) == (65, 65534)
