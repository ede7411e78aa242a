"""SHOP_SETTINGS, as JSON, has the databases and whatever a test changes."""

import json
import os

SECRET_KEY = "not secret"
INSTALLED_APPS = ["qd_client.django", "shop"]
TASKS = {
    "default": {"BACKEND": "qd_client.django.Backend", "QUEUES": ["default", "mail"]},
    "patient": {"BACKEND": "qd_client.django.Backend", "QUEUES": ["patient"], "OPTIONS": {"MAX_ATTEMPTS": 3}},
}
globals().update(json.loads(os.environ["SHOP_SETTINGS"]))
