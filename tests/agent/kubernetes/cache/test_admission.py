"""The suite's API server has ExtendedResourceToleration, so a client stands in for the other cases."""

from types import SimpleNamespace

import pytest

from agent.kubernetes.api.client import ApiError
from agent.kubernetes.cache.admission import TolerationProbe


@pytest.mark.parametrize(("refusing", "assumed"), [((), False), (("a",), False), (("a", "b"), True)])
async def test_tolerations_are_assumed_only_if_no_namespace_gives_an_answer(refusing, assumed):
    asked = []

    async def dry_run(path, pod):
        asked.append(path.split("/")[-2])
        if asked[-1] in refusing:
            raise ApiError(403, {"message": "denied"})
        return pod | {"spec": pod["spec"] | {"tolerations": [{"key": "node.kubernetes.io/not-ready"}]}}

    probe = TolerationProbe(SimpleNamespace(dry_run=dry_run), ["a", "b"])
    assert [await probe.adds_tolerations() for _ in range(2)] == [assumed, assumed]
    assert asked == (["a", "b"] if refusing else ["a"])
