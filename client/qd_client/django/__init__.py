"""A backend for Django's own tasks, and an app with the outbox's table and `manage.py qd_worker`."""

from qd_client.django._backend import Backend

__all__ = ["Backend"]
