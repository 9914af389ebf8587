import pytest

from dispatcher.model.nodes import Effect, Node, NodeFilter, Operator, Requirement, Taint, Toleration
from dispatcher.model.resources import NOTHING, Resources, format_amount
from dispatcher.model.states import JOB_MOVES, AttemptState, IllegalMove, JobState, moved


def test_an_absent_resource_is_zero_on_either_side():
    assert Resources({"cpu": 1, "gpu": 0}) == Resources({"cpu": 1})
    assert Resources({"cpu": 1, "gpu": 0}).fits_in({"cpu": 1, "hugepages-1Gi": 0})
    assert not Resources({"gpu": 1}).fits_in({"cpu": 1})
    assert Resources({"cpu": 1}).less({"cpu": 2, "gpu": 1}) == NOTHING


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [
        ("cpu", 1500, "1.5"),
        ("cpu", 10_000, "10"),
        ("cpu", 0, "0"),
        ("memory", 20 * 2**30, "20Gi"),
        ("memory", 10**9, "953.67Mi"),
        ("nvidia.com/gpu", 2048, "2048"),
    ],
)
def test_amounts_as_people_write_them(resource, amount, text):
    assert format_amount(resource, amount) == text


def test_final_states_are_final():
    assert [state for state in JOB_MOVES if state.final] == ["Succeeded", "Failed", "Cancelled"]
    for old, new in ((JobState.CANCELLED, JobState.PENDING), (AttemptState.ABANDONED, AttemptState.RUNNING)):
        with pytest.raises(IllegalMove):
            moved(old, new)


@pytest.mark.parametrize(
    ("key", "operator", "values", "matches"),
    [
        ("gen", "In", ["4", "5"], True),
        ("zone", "In", ["a"], False),
        ("zone", "NotIn", ["a"], True),
        ("gen", "Exists", [], True),
        ("gen", "DoesNotExist", [], False),
        ("gen", "Gt", ["4"], True),
        ("gen", "Lt", ["5"], False),
        ("gpu", "Gt", ["1"], False),
    ],
)
def test_node_affinity(key, operator, values, matches):
    wish = NodeFilter(affinity=((), (Requirement(key, Operator(operator), tuple(values)),)))
    assert wish.admits(Node("n", NOTHING, labels={"gen": "5", "gpu": "t4"})) == matches


@pytest.mark.parametrize(
    ("toleration", "admitted"),
    [
        (Toleration(), True),
        (Toleration("spot"), True),
        (Toleration("spot", "yes"), True),
        (Toleration("spot", ""), False),
        (Toleration("spot", effect=Effect.NO_EXECUTE), False),
    ],
)
def test_tolerations(toleration, admitted):
    assert (
        NodeFilter(tolerations=(toleration,)).admits(Node("n", NOTHING, taints=(Taint("spot", "yes"),)))
        == admitted
    )
