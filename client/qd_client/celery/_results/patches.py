"""Where Celery gives a backend no say. Other backends, and other URLs, are passed on untouched."""

from collections.abc import Callable
from functools import partial
from typing import Any

from celery.app import utils
from celery.result import AsyncResult

from qd_client.celery._address import masked
from qd_client.celery._results.waiting import Waiting

_MASK = "*" * 8


def leave_parents_to_the_wait() -> None:
    read_parents = AsyncResult._maybe_reraise_parent_error

    def reraise(result: Any) -> None:
        if isinstance(result.backend, Waiting):
            result.backend.raise_error_of_parent(result)
        else:
            read_parents(result)

    AsyncResult._maybe_reraise_parent_error = reraise


def keep_tokens_out_of_reports() -> None:
    """`celery report` and `inspect conf` take the token of `qd://TOKEN@host` for a user's name."""
    censor = utils.filter_hidden_settings
    utils.filter_hidden_settings = lambda conf: {key: _hidden(value) for key, value in censor(conf).items()}
    name = "sanitize_url" if hasattr(utils, "sanitize_url") else "maybe_sanitize_url"  # Before Celery 5.7.
    setattr(utils, name, partial(_sanitized, getattr(utils, name)))


def _is_ours(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower().startswith(("qd://", "qds://"))


def _hidden(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_hidden, value))
    return masked(value, _MASK) if _is_ours(value) else value


def _sanitized(sanitize: Callable[..., Any], url: Any, *args: Any, **options: Any) -> Any:
    return _hidden(url) if _is_ours(url) else sanitize(url, *args, **options)
