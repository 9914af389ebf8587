"""promtool parses the dashboard's queries. `tests/web/test_metrics.py` checks their names."""

import json

from tests.support.grafana import queries


def test_every_query_parses(promtool, tmp_path):
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries())]
    assert rules
    (tmp_path / "rules.json").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.json")
