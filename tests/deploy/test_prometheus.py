import json
import re
import subprocess
from pathlib import Path
from string import Template

import yaml
from prometheus_client.parser import text_string_to_metric_families

from qd.testing import Daemon
from tests.deploy.machine import DEPLOY, PAGE
from tests.support.environment import require
from tests.web.http import WITH_HTTP, http_of

CASES = sorted(Path(__file__).parent.glob("*alerts.yml"))
BOARD = json.loads((DEPLOY / "grafana.json").read_text())
RULES = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
SELECTOR = re.compile(r"\b([a-z]+_\w+)\b(?!\()(?:\{(.*?)\})?")
ADDED_BY_PROMETHEUS = "job", "instance"


def promtool(*args):
    done = subprocess.run([require("promtool"), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def panel_queries():
    """Each as Grafana would send it, with the text that shows its labels."""
    values = {it["name"]: it.get("allValue") for it in BOARD["templating"]["list"]} | {
        "__rate_interval": "1m"
    }
    for panel in BOARD["panels"]:
        for target in panel.get("targets", ()):
            yield Template(target["expr"]).substitute(values), target.get("legendFormat", "")


def test_rules_fire_when_they_should():
    promtool("test", "rules", *CASES)


def test_each_alert_has_a_case_that_fires_and_advice_on_the_page():
    cases = [case for path in CASES for case in yaml.safe_load(path.read_text())["tests"]]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == names
    assert set(re.findall(r"`(Qd\w+)`", PAGE.read_text())) == names


def test_rules_and_panels_name_only_metrics_and_labels_that_a_daemon_has(machine):
    with Daemon(machine.folder / "data", *WITH_HTTP) as daemon:
        http_of(daemon).call("put", queue="mail", body="hello")
        http_of(daemon).call("schedule", queue="mail", name="digest", cron="@daily", body="")
        http_of(daemon).call("subscribe", queue="mail", topic="#")
        scraped = http_of(daemon).get("/metrics").body.decode()
    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]
    queries = [(rule["expr"], str(rule["annotations"])) for rule in RULES] + list(panel_queries())
    for variable in BOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append((selector, f"{{{{{label}}}}}"))
    for query, text in queries:
        shown = set(re.findall(r"\{\{(?: \$labels\.)?(\w+)", text)) - {*ADDED_BY_PROMETHEUS}
        selectors = SELECTOR.findall(query)
        assert selectors or query.startswith("up{")
        for name, matchers in selectors:
            found = [it.labels for it in samples if it.name == name and shown <= it.labels.keys()]
            assert found, (query, name)
            for label, values in re.findall(r'(\w+)(?:=|=~|!=)"(.*?)"', matchers):
                for value in values.split("|") if label not in ADDED_BY_PROMETHEUS else ():
                    assert any(re.fullmatch(value, labels.get(label, "")) for labels in found), (query, value)


def test_panels_have_queries_that_parse_and_the_chosen_data_source(tmp_path):
    rules = [{"record": f"panel:{nth}", "expr": query} for nth, (query, _) in enumerate(panel_queries())]
    (tmp_path / "panels.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yml")
    sources = {panel["datasource"]["uid"] for panel in BOARD["panels"] if panel["type"] != "row"}
    assert sources == {
        f"${{{it['name']}}}" for it in BOARD["templating"]["list"] if it["type"] == "datasource"
    }


def test_rules_select_the_job_that_is_scraped():
    (job,) = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert set(re.findall(r'job="(.*?)"', str(RULES))) == {job["job_name"]}
