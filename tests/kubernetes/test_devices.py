"""GPUs that the real scheduler hands out through DRA claims. The test stands in for their driver."""

from dispatcher.model.errors import Invalid
from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import bound_nodes
from tests.support.manifests import batch_job, claim_template, claiming, manifest, template, wrapper_v2

GPU, DRIVER, VERSION = "nvidia.com/gpu", "gpu.nvidia.com", "resource.k8s.io/v1"


def publish(plane, node, *types):
    devices = [{"name": f"d-{n}", "attributes": {"type": {"string": each}}} for n, each in enumerate(types)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    plane.create(manifest(VERSION, "ResourceSlice", spec, name=node))


def test_claimed_gpus_are_planned_for_and_count_against_the_queue_with_plain_ones(fleet, east):
    fleet.apply_queues({"name": "ml", "capability": {GPU: 5}})
    selector = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    east.plane.create(
        manifest(VERSION, "DeviceClass", {"selectors": [{"cel": {"expression": selector}}]}, name=DRIVER)
    )
    east.plane.create(claim_template("two", 2), fleet.namespace)
    east.add_nodes("shared", "whole")
    east.add_nodes("plugin", **{GPU: 8})
    publish(east.plane, "shared", "gpu", "gpu", "gpu", "mig")
    publish(east.plane, "whole", "gpu", "gpu", "gpu")
    stranger = claiming("two")["spec"] | {"nodeSelector": {"kubernetes.io/hostname": "shared"}}
    east.api.create(manifest("v1", "Pod", stranger, name="stranger"), fleet.namespace)
    eventually(lambda: east.status().capacity.get(GPU) == 8 + 1 + 3, "the stranger's claim to be seen")

    def submit(document):
        try:
            return fleet.client.submit(document, queue="ml")[0]
        except Invalid:  # The agent has yet to offer the template.
            return None

    def runs_on(job, node):
        assert len(fleet.wait_until(job, "Running").attempts) == 1 and fleet.planned_nodes(job) == [node]

    plain = template(restartPolicy="Never")
    plain["spec"]["containers"][0]["resources"]["limits"] = {GPU: 1}
    runs_on(submit(batch_job(plain, {"name": "plain"})), "plugin")
    runs_on(eventually(lambda: submit({"name": "file", "podSets": [{"template": claiming("two")}]})), "whole")
    for name in ("own-a", "own-b"):
        own = wrapper_v2(claim_template(name, 1), batch_job(claiming(name), {"name": name}))
        fleet.wait_until(submit(own), "Running")
    assert sorted(bound_nodes(east.pods("own-a") + east.pods("own-b"))) == ["shared", "whole"]

    fleet.wait_until(submit(batch_job(plain, {"name": "over"})), "Pending", "QueueAtCapability")
    eventually(lambda: (east.status().capacity[GPU], east.status().available[GPU]) == (12, 7), "the bookings")
