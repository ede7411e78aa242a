"""From an exception to an ending: text of a bounded size, in which the user's frames come first."""

import importlib
import os
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from traceback import FrameSummary, TracebackException, extract_tb, format_list

from qd_client.worker._endings import Ending, cut
from qd_client.worker._flows import InputLost
from qd_client.worker._jobs import Failed, GiveUp, Retry, Snooze
from qd_client.worker._signals import STOP_SIGNALS

_STORED_BYTES = 4000  # The daemon keeps 4 KiB.
_LOGGED_BYTES = 20_000
_MESSAGE_BYTES = 800
_OURS = (os.path.dirname(os.path.dirname(__file__)) + os.sep, importlib.__file__, "<frozen importlib")
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
# As `subprocess` and as a shell report them.
_SIGNALLED_CODES = [code for number in STOP_SIGNALS for code in (-number, 128 + number)]


def ending_of(error: BaseException, has_tenant: bool = False) -> Ending:
    """Also takes the worker's own frames off the front of the error's traceback."""
    try:
        return _describe(error, has_tenant)
    except Exception:  # An exception's `__getattr__` can defeat even the `traceback` module.
        frames = "".join(
            format_list([it for it in extract_tb(error.__traceback__) if not it.filename.startswith(_OURS)])
        )
        name = type(error).__name__
        return Ending(
            "failed", cut(f"{name}\n{frames}", _STORED_BYTES), cut(frames + name, _LOGGED_BYTES), summary=name
        )


def _describe(error: BaseException, has_tenant: bool) -> Ending:
    while (entry := error.__traceback__) and entry.tb_frame.f_code.co_filename.startswith(_OURS):
        BaseException.with_traceback(error, entry.tb_next)
    told = TracebackException.from_exception(error)
    for each in _chain(told):
        each.stack[:] = [frame for frame in each.stack if not frame.filename.startswith(_OURS)]
    trace = cut(_format(told), _LOGGED_BYTES)
    with suppress(Exception):  # A subclass may have any `__init__` or `__str__`.
        if isinstance(error, Retry):
            return Ending("retry", cut(str(error), _STORED_BYTES), delay_s=error.delay)
        if isinstance(error, Snooze):
            holds = has_tenant and bool(error.hold_tenant)
            news = f"it runs again in {error.delay:g} s" + (", and its tenant is on hold" if holds else "")
            return Ending("snoozed", news, delay_s=error.delay, holds_tenant=holds)
        if isinstance(error, (GiveUp, InputLost)):
            return Ending(
                "dead", cut(str(error), _STORED_BYTES), trace if told.stack or told.__cause__ else ""
            )
    by_signal = isinstance(code := vars(error).get("returncode"), int) and code in _SIGNALLED_CODES
    if isinstance(error, Failed):
        return Ending("failed", cut(str(error), _STORED_BYTES), by_signal=by_signal)
    # A syntax error's starts with the place, which is indented.
    summary = next((part for part in told.format_exception_only() if not part.startswith(" ")), "")
    return Ending("failed", _stored(told), trace, by_signal=by_signal, summary=cut(summary, _MESSAGE_BYTES))


def _stored(told: TracebackException) -> str:
    summary = cut("".join(told.format_exception_only()), _MESSAGE_BYTES)
    if len((summary + _format(told)).encode()) > _STORED_BYTES:
        for each in _chain(told):
            each.stack[:] = _without_libraries(each.stack)
        summary += "(Frames of libraries are left out.)\n"
    return summary + cut(_format(told), _STORED_BYTES - len(summary.encode()))


def _without_libraries(stack: list[FrameSummary]) -> list[FrameSummary]:
    """The application may be installed among them, so the package of the first frame counts as the user's."""
    if not stack:
        return []
    own = os.path.dirname(stack[0].filename) + os.sep
    own = stack[0].filename if own in _LIBRARIES else own
    kept = [it for it in stack[:-1] if it.filename.startswith(own) or not it.filename.startswith(_LIBRARIES)]
    return [*kept, stack[-1]]


def _format(told: TracebackException) -> str:
    return "".join(cut(part, _MESSAGE_BYTES) for part in told.format()).rstrip()


def _chain(told: TracebackException) -> Iterator[TracebackException]:
    pending = [told]
    while pending:
        yield (each := pending.pop())
        pending += filter(None, [each.__cause__, each.__context__, *(each.exceptions or ())])
