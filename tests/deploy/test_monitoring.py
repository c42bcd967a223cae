import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from midas import SessionNotFoundError
from midas_client import Client
from tests.conftest import eventually
from tests.deploy.programs import DEPLOY, ROOT, run
from tests.server.events import http

ALERTS = DEPLOY / "monitoring" / "alerts.yml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "monitoring" / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def histogram(stage):
    return [f'midas_latency_seconds_bucket{{stage="{stage}",le="{bound}"}}' for bound in ("0.01", "0.5", "+Inf")]


#: For each alert: its series, their values when all is well, and their values when it must fire.
CASES = {
    "MidasDown": (["midas_ready"], ["1x30"], ["1 1 stale"]),
    "MidasRefusingCalls": (['midas_errors_total{status="RESOURCE_EXHAUSTED"}'], ["9x30"], ["0+1x30"]),
    "MidasStoreFailing": (["midas_store_errors_total"], ["9x30"], ["0+1x30"]),
    "MidasSlowFinals": (histogram("final"), ["0+9x30"] * 3, ["0+8x30", "0+9x30", "0+9x30"]),
    "MidasSlowEventLoop": (histogram("event_loop"), ["0+9x30"] * 3, ["0+4x30", "0+9x30", "0+9x30"]),
    "MidasStoreLosingSessions": (["midas_store_repairs_total"], ["0x15 9x15"], ["0+1x30"]),
    "MidasServerErrors": (['midas_errors_total{status="DATA_LOSS"}'], ["9x30"], ["0+1x30"]),
}


def test_every_metric_and_label_is_on_a_live_server(server):
    with Client(server.address) as client:
        client.tag_turn("monitored", "hello there")
        with pytest.raises(SessionNotFoundError):
            client.get_session("never-monitored")
    eventually(lambda: "midas_queue_depth{" in http(server, "/metrics"))
    families = text_string_to_metric_families(http(server, "/metrics"))
    samples = [sample for family in families for sample in family.samples]
    for query in QUERIES + [rule["expr"] for rule in RULES]:
        labels = {"job", "instance"}
        for name, selector in re.findall(r"(midas_\w+)(\{.*?\})?", query):
            series = [each.labels for each in samples if each.name == name]
            assert series, name
            labels |= series[0].keys()
            assert set(re.findall(r"(\w+)=", selector)) <= labels, query
            assert set(re.findall(r'stage="(\w+)"', selector)) <= {each.get("stage") for each in series}, query
        assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))) <= labels, query


def test_the_dashboards_queries_parse(tmp_path):
    rules = [{"record": f"q{at}", "expr": each.replace("$__rate_interval", "1m")} for at, each in enumerate(QUERIES)]
    (tmp_path / "rules.yml").write_text(yaml.dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yml")


def test_each_alert_fires_in_trouble_and_not_otherwise(tmp_path):
    tests = []
    for rule in RULES:
        series, well, trouble = CASES[rule["alert"]]
        query = f'count(ALERTS{{alertname="{rule["alert"]}",alertstate="firing"}})'
        for values, expected in ((well, []), (trouble, [{"labels": "{}", "value": 1}])):
            inputs = [{"series": name, "values": each} for name, each in zip(series, values, strict=True)]
            check = {"expr": query, "eval_time": "25m", "exp_samples": expected}
            tests.append({"interval": "55s", "input_series": inputs, "promql_expr_test": [check]})
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": [str(ALERTS)], "tests": tests}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_the_runbook_has_every_alert():
    assert set(re.findall(r"Midas[A-Z]\w+", (ROOT / "docs" / "runbook.md").read_text())) == set(CASES)
