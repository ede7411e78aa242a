import re
import subprocess
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from qd.testing import Daemon
from tests.deploy.machine import DEPLOY, PAGE
from tests.support.environment import require
from tests.web.http import WITH_HTTP, http_of

CASES = Path(__file__).with_name("alerts.yml")
RULES = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
SELECTOR = re.compile(r"\b([a-z]+_\w+)\b(?!\()(?:\{(.*?)\})?")
ADDED_BY_PROMETHEUS = "job", "instance"


def test_rules_fire_when_they_should():
    done = subprocess.run([require("promtool"), "test", "rules", CASES], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_has_a_case_that_fires_and_advice_on_the_page():
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == names
    assert set(re.findall(r"`(Qd\w+)`", PAGE.read_text())) == names


def test_rules_name_only_metrics_and_labels_that_a_daemon_has(machine):
    with Daemon(machine.folder / "data", *WITH_HTTP) as daemon:
        http_of(daemon).call("put", queue="mail", body="hello")
        http_of(daemon).call("schedule", queue="mail", name="digest", cron="@daily", body="")
        http_of(daemon).call("subscribe", queue="mail", topic="#")
        scraped = http_of(daemon).get("/metrics").body.decode()
    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]
    for rule in RULES:
        shown = set(re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) - {*ADDED_BY_PROMETHEUS}
        selectors = SELECTOR.findall(rule["expr"])
        assert selectors or rule["expr"].startswith("up{")
        for name, matchers in selectors:
            wanted = {it for it in re.findall(r'(\w+)="(.*?)"', matchers) if it[0] not in ADDED_BY_PROMETHEUS}
            found = [sample.labels for sample in samples if sample.name == name]
            assert any(wanted <= labels.items() and shown <= labels.keys() for labels in found), (rule, name)


def test_rules_select_the_job_that_is_scraped():
    (job,) = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())["scrape_configs"]
    assert set(re.findall(r'job="(.*?)"', str(RULES))) == {job["job_name"]}
