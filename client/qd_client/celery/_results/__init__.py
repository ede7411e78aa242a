"""qd as Celery's result backend."""
