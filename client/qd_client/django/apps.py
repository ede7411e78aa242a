from django.apps import AppConfig


class QdConfig(AppConfig):
    name = "qd_client.django"
    label = "qd"
    verbose_name = "qd"
