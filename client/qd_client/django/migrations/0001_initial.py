from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("backend", models.CharField(max_length=255)),
                ("token", models.CharField(max_length=20, unique=True)),
                ("queue", models.CharField(max_length=255)),
                ("request", models.BinaryField()),
                ("added_at_ms", models.BigIntegerField()),
                ("refusals", models.IntegerField(default=0)),
                ("retry_at_ms", models.BigIntegerField(default=0)),
                ("error", models.TextField(null=True)),
            ],
            options={"db_table": "qd_outbox", "default_permissions": ()},
        ),
    )
