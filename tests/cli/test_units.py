import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qd.cli.output import safe
from qd.cli.parameters import parse_rows
from qd.cli.units import parse_time, show_duration
from qd.settings.sizes import show_size
from qd_client._units import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "ms"),
    [("0", 0), ("250ms", 250), ("1.5s", 1500), ("2m", 120_000), ("1h 30m", 5_400_000), ("2w", 1_209_600_000)],
)
def test_durations(text, ms):
    assert parse_duration(text) == ms


@pytest.mark.parametrize("text", ["", "5", "-5s", "5x", "s", "1h30", "1,5s", "1M", "1.5.5s", "5min"])
def test_a_duration_is_never_guessed(text):
    with pytest.raises(ValueError, match="give a unit"):
        parse_duration(text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 10**13))
def test_a_shown_duration_can_be_typed_back(ms):
    assert parse_duration(show_duration(ms)) == ms


def test_a_rough_duration_keeps_its_largest_terms():
    assert show_duration(90_061_001, terms=2) == "1d1h"
    assert show_duration(86_400_001, terms=2) == "1d"


def test_sizes():
    assert [parse_size(text) for text in ("12", "2kB", "1.5 KiB", "1gib")] == [12, 2000, 1536, 2**30]
    assert [show_size(size) for size in (0, 1023, 1536, 2**30)] == ["0 B", "1023 B", "1.5 KiB", "1.0 GiB"]
    with pytest.raises(ValueError, match="not a size"):
        parse_size("1 lot")


def test_times():
    assert parse_time("2033-05-18T03:33:20Z") == parse_time("2033-05-18 05:33:20+02:00") == 2 * 10**12
    assert parse_time("2000000000000") == 2 * 10**12
    with pytest.raises(ValueError, match="not a time"):
        parse_time("01/02/2033")


@pytest.mark.parametrize(
    ("text", "rows"), [("3", (2, 1)), ("3..5", (2, 3)), ("..5", (0, 5)), ("1..", (0, sys.maxsize))]
)
def test_rows_count_from_one_and_include_both_ends(text, rows):
    assert parse_rows(text) == rows


@pytest.mark.parametrize("text", ["", "0", "0..2", "..0", "5..3", "..", "1-3", "1...3", "x", "9" * 30])
def test_bad_rows(text):
    with pytest.raises(ValueError, match=r"row|backwards"):
        parse_rows(text)


def test_safe_text_keeps_letters_and_escapes_controls():
    assert safe("Zoë 日本 🙂") == "Zoë 日本 🙂"
    assert safe("\x1b[2J\r\x9b\u202e\n") == r"\x1b[2J\r\x9b\u202e\n"
    assert safe(b"\xff\x07\n", keep="\n") == "\\xff\\x07\n"
