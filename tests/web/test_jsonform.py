"""A message's JSON form, which HTTP and the command line share."""

import json

import pytest

from qd.cli.jsonl import put_of
from qd.ops import jsonform
from qd.ops.table import operations
from qd.settings.config import Limits

MESSAGE = {"id": 7, "body": "x", "attempt": 1, "put_at_ms": 1_700_000_000_000}


@pytest.mark.parametrize("value", ["", b"", "é\0", "é\0".encode(), bytes(range(256))])
def test_every_field_keeps_its_value_and_type_through_json(value):
    message = {"body": value, "result": value}
    assert jsonform.from_record(json.loads(json.dumps(jsonform.to_record(message)))) == message


def test_any_binary_field_is_marked_as_a_binary_body_is():
    message = {"body": b"text", "result": b"text", "other": b"\xff\0"}
    record = {"body": "text", "binary": True, "result": "text", "result_binary": True, "other_base64": "/wA="}
    result = {"message": message, "members": [message], "ids": [1]}
    assert jsonform.to_records(result) == {"message": record, "members": [record], "ids": [1]}


def test_a_header_named_like_a_mark_stays_a_header():
    message = {"body": "x", "headers": {"binary": "yes", "a_base64": "!"}}
    assert jsonform.from_record(jsonform.to_record(message)) == message


def test_put_options_are_those_of_the_table():
    others = "queue", "body", "bodies", "messages", "receipt"
    assert {*jsonform.PUT_OPTIONS, *jsonform.FLOW_OPTIONS, *others} == set(operations(Limits())["put"].checks)


def test_import_accepts_a_message_with_fields_that_it_does_not_know():
    unknown = {
        "progress": "half",
        "taken_at_ms": 1,
        "ended_at_ms": 1,
        "result": b"\xff",
        "failures": [{"attempt": 1}],
    }
    record = jsonform.to_record(MESSAGE | unknown | {"group": "g", "due_at_ms": 1, "lease_ms": 5})
    assert put_of(record) == ("x", {"group": "g"})


@pytest.mark.parametrize(
    "typo",
    ["dealy_ms", "delay", "delayMs", "prio", "Priority", "header", "ttl", "keep", "max_atempts", "aftr"],
)
def test_a_misspelt_option_on_an_exported_line_is_left_for_the_daemon_to_refuse(typo):
    assert put_of(MESSAGE | {typo: 1}) == ("x", {typo: 1})
