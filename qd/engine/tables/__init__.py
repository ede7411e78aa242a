"""Sorted tables and alarms. They know nothing of queues."""
