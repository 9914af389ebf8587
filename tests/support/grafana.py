"""The Grafana dashboard's queries, as Prometheus receives them."""

import json
import re
from string import Template

from tests.support.control_plane.programs import ROOT

DASHBOARD = ROOT / "deploy/charts/dispatcher/files/grafana-dashboard.json"
_VALUES = {"job": "dispatcher", "queue": ".*", "cluster": ".*", "resource": "cpu", "__rate_interval": "5m"}


def queries():
    """Those of the panels and of the variables. A variable that the dashboard does not define is an error."""
    dashboard = json.loads(DASHBOARD.read_text())
    variables = dashboard["templating"]["list"]
    values = {name: _VALUES.get(name) for name in ("__rate_interval", *(each["name"] for each in variables))}
    found = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    for each in (each for each in variables if each["type"] == "query"):
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", each["query"]).groups()
        found.append(f"count by ({label}) ({series})")
    return [Template(query).substitute(values) for query in found]
