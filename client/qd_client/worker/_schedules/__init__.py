"""Schedules that are declared beside their handlers. A host collects them, and the dispatcher registers."""
