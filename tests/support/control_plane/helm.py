"""Runs the real helm on the charts in deploy/, apart from the user's own settings and clusters."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.support.control_plane.api import Json
from tests.support.control_plane.programs import ROOT, find_programs

AGENT_CHART = ROOT / "deploy/charts/dispatcher-agent"
DISPATCHER_CHART = ROOT / "deploy/charts/dispatcher"

# The least that each chart installs with.
_IMAGE = {"repository": "registry.example/dispatcher"}
AGENT_VALUES = {"image": _IMAGE, "cluster": "test", "dispatcher": {"address": "127.0.0.1:7450"}}
DISPATCHER_VALUES = {"image": _IMAGE, "tls": {"secretName": "dispatcher-tls"}}


class HelmError(Exception):
    pass


def helm(*arguments: str | Path, values: Json | None = None, kubeconfig: Path | None = None) -> str:
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [find_programs()["helm"], *arguments, *(() if values is None else ("--values", "-"))],
            input=json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig or os.devnull)},
            capture_output=True,
            text=True,
            check=False,
        )
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def render(chart: Path, values: Json, namespace: str = "default", *flags: str) -> list[Json]:
    text = helm("template", chart.name, chart, "--namespace", namespace, *flags, values=values)
    return [document for document in yaml.safe_load_all(text) if document]
