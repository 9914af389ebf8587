"""A release's commands and its local agent work with today's dispatcher."""

import json

from tests.support.live import cluster
from tests.support.released import TODAY, cut_to

# Each command, in order, with its exit code and a part of what it prints.
SESSION = [
    ("apply fleet.yaml --dry-run", 0, "vision"),
    ("apply fleet.yaml -o json", 0, "vision"),
    ("run --name greet --pods 2 -- sh -c 'echo rank $RANK'", 0, "rank 1"),
    ("run --name crash -- sh -c 'exit 7'", 7, ""),
    ("logs greet", 0, "rank 0"),
    ("submit vast.yaml --dry-run", 0, "NeverFits"),
    ("submit vast.yaml --key once", 0, "vast"),
    ("submit vast.yaml --queue nowhere", 2, ""),
    ("why vast -o json", 0, "NeverFits"),
    ("hold vast -o json", 0, "Held"),
    ("release vast", 0, "vast"),
    ("set-priority vast 5 -o json", 0, '"priority": 5'),
    ("cancel running", 0, "running"),
    ("wait running -o json", 1, "Cancelled"),
    ("show nothing", 1, ""),
    ("cordon east -o json", 0, '"cordoned": true'),
    ("drain east -o json", 0, '"jobs": 0'),
    ("uncordon east -o json", 0, '"cordoned": false'),
    ("delete queue vision", 0, "vision"),
    ("token create ada --queue default -o json", 0, '"token"'),
    ("token revoke ada", 0, "ada"),
    ("export", 0, "greet"),
]
QUESTIONS = [
    "jobs --all",
    "show crash",
    "why crash",
    "logs crash",
    "audit --job greet",
    "clusters",
    "token list",
]


def test_a_session_with_the_released_commands_and_agent(service, release, monkeypatch):
    service.serve()
    with service.starting(release):
        agent = service.agent(cluster("east", cpu=2))
    service.client.submit(service.job("running"))
    service.wait_until_running("running")
    service.write("fleet.yaml", {"queues": [{"name": "vision"}]})
    service.write("vast.yaml", service.job("vast", cpu=99))
    monkeypatch.chdir(service.folder)
    questions = [f"{question} -o json" for question in QUESTIONS]

    lines = [line for line, _, _ in SESSION]
    results = release.run("commands", *lines, *questions, environment=service.environment)
    for (line, code, words), (actual_code, output) in zip(SESSION, results, strict=False):
        assert (line, actual_code) == (line, code)
        assert words in output, line
    assert service.live_pods("running") == []
    assert "Traceback" not in agent.log + service.dispatcher.log

    # Scripts that read the released commands' JSON find the same in that of today's.
    todays = TODAY.run("commands", *questions, environment=service.environment)
    for line, (_, older), (_, newer) in zip(questions, results[len(lines) :], todays, strict=True):
        assert cut_to(parsed(older), parsed(newer)) == parsed(older), line


def parsed(output):
    """Messages are blanked, because their wording may change and some say how long ago a thing was."""
    return json.loads(
        output, object_hook=lambda found: found | {"message": ""} if "message" in found else found
    )
