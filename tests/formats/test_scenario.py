import pytest

from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.scenario import read_scenario

PROFILES = "profiles: [{name: small, podSets: [{count: 2}], grace: 5, priority: 1}]\n"


def test_a_job_takes_from_its_profile_what_it_does_not_say():
    jobs = """jobs:
      - {name: a, profile: small, runtime: 1, priority: 7}
      - {name: b, profile: small, runtime: 1, podSets: [{count: 3}]}
    """
    specs = [job.spec for job in read_scenario(f"{PROFILES}---\n{jobs}".encode(), "s").jobs]
    assert [(s.name, s.pod_sets[0].count, s.grace, s.priority) for s in specs] == [
        ("a", 2, 5, 7),
        ("b", 3, 5, 1),
    ]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (
            "jobs: [{name: a, profile: smal, runtime: 1}]",
            r"line 2: jobs\[0\].profile: .* did you mean 'small'",
        ),
        ("jobs: [{name: a, runtime: 1}]", r"jobs\[0\].podSets: is required"),
        ("jobs: [{name: a, profile: small, runtime: 1, minAvailable: 3}]", r"jobs\[0\].minAvailable"),
        (
            "jobs: [{name: a, profile: small, runtime: 1, copies: 3, every: 5, cancel: 9}]",
            "cancel: is before",
        ),
        ("---\nprofiles: [{name: p, podSets: [{count: 0}]}]", r"profiles\[0\].podSets\[0\].count"),
        (f"---\n{PROFILES}", r"profiles\[0\].name: 'small' is repeated"),
        ("until: 1\n---\nuntil: 2", "line 4: until: is in an earlier document"),
    ],
)
def test_a_fault_names_its_field(text, error):
    with pytest.raises(FileError, match=error):
        read_scenario((PROFILES + text).encode(), "s")
