from django.db import models

from qd_client._outbox.rows import QUEUE_CHARS, TABLE, TOKEN_CHARS


class OutboxRow(models.Model):
    """A task whose transaction has yet to commit, or that has yet to reach qd."""

    id = models.BigAutoField(primary_key=True)
    backend = models.CharField(max_length=255)
    token = models.CharField(max_length=TOKEN_CHARS, unique=True)
    queue = models.CharField(max_length=QUEUE_CHARS)
    request = models.BinaryField()
    added_at_ms = models.BigIntegerField()
    refusals = models.IntegerField(default=0)
    retry_at_ms = models.BigIntegerField(default=0)
    error = models.TextField(null=True)

    class Meta:
        db_table = TABLE
        default_permissions = ()
