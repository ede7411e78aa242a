import json
from urllib.parse import urlencode

import pytest

from tests.web.test_metrics import scrape

HOUR_MS = 3_600_000


def hold(http, tenant):
    http.call("put", queue="q", body="", tenant=tenant)
    lease = http.call("take", queue="q")["lease"]
    http.call("release", lease=lease, all=True, delay_ms=HOUR_MS, hold_tenant=True)


@pytest.mark.parametrize("name", ["acme", "007", "true", "a/../b", "é 日本", "a+b&c=%2F#", "x_base64"])
def test_a_tenant_has_one_name_on_every_route(http, name):
    query = urlencode({"tenant": name})
    first = http.post(f"/enqueue/q?{query}", '{"payload": "x"}').headers["Qd-Id"]
    http.get(f"/?name=q&message=x&{query}")
    http.call("put", queue="q", messages=[{"body_base64": "/wA=", "tenant": name}])
    assert [(it["name"], it["ready"]) for it in http.call("tenants", queue="q")["tenants"]] == [(name, 3)]
    assert http.get(f"/message/q?id={first}").json["message"]["tenant"] == name
    assert len(http.call("scan", queue="q", match={"tenant": name})["messages"]) == 3


@pytest.mark.parametrize("value", ["", "a%0Ab", "%FF", "x" * 256], ids=["empty", "control", "bytes", "long"])
def test_a_name_that_no_tenant_can_have_stores_nothing(http, value):
    assert http.post(f"/enqueue/q?tenant={value}", '{"payload": "x"}').status == 400
    assert http.call("queues") == {"queues": []}


@pytest.mark.parametrize("path", ["/dequeue/q?tenant=acme", "/?name=q&tenant=acme"])
def test_a_pop_cannot_choose_its_tenant(http, path):
    http.call("put", queue="q", body="x", tenant="bolt")
    answer = http.get(path)
    assert (answer.status, "tenant" in answer.message, http.get("/length/q").body) == (400, True, b"1")


def test_a_pop_obeys_a_hold_and_a_fractional_rate(http):
    assert http.call("configure", queue="q", settings={"tenant_rate_per_s": 0.001})["settings"].items() >= {
        ("tenant_rate_per_s", 0.001)
    }
    http.call("configure", queue="q", tenant="away", settings={"rate_per_s": 1000.5})
    hold(http, "away")
    for tenant in "away", "slow", "slow":
        http.call("put", queue="q", body=tenant, tenant=tenant)
    assert [http.get("/dequeue/q").body for _ in range(2)] == [b"slow", b""]
    away, slow = http.call("tenants", queue="q")["tenants"]
    assert (away["held_by"], away["settings"], slow["held_by"]) == ("hold", {"rate_per_s": 1000.5}, "rate")


@pytest.mark.parametrize("rate", ["1e999", "-0.5", '"0.5"'])
def test_a_rate_that_is_no_rate_is_refused(http, rate):
    answer = http.post("/v1/configure", f'{{"queue": "q", "settings": {{"rate_per_s": {rate}}}}}')
    assert (answer.status, "rate_per_s" in answer.message) == (400, True)


def test_metrics_count_tenants_and_gain_no_series_from_them(http):
    http.call("put", queue="q", body="", delay_ms=HOUR_MS)
    before = scrape(http)
    hold(http, "customer-away")
    names = [f"customer-{number}" for number in range(2000)]
    http.call("put", queue="q", messages=[{"body": "", "tenant": name} for name in names])
    for name in names[:2]:
        http.call("configure", queue="q", tenant=name, settings={"paused": True})
    after = scrape(http)
    assert after.keys() == before.keys()
    assert "customer" not in json.dumps(list(after))
    assert [after[f"qd_tenants{which}", "q"] for which in ("", "_paused", "_on_hold")] == [2001, 2, 1]
