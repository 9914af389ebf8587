import pytest

from agent.transfers import Transfers
from dispatcher.api.errors import LimitReached, Unauthenticated, Unavailable
from dispatcher.model.errors import Conflict


async def test_only_a_cause_that_will_not_pass_ends_a_transfer():
    causes = [Unavailable("down"), LimitReached("full"), Unauthenticated("revoked"), Conflict("over")]
    told = []

    async def work():
        raise causes[len(told)]

    with pytest.raises(Conflict, match="over"):
        await Transfers().keep_trying(work, told.append)
    assert told == ["down", "full", "revoked"]
