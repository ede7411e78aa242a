"""It does harm when it is merely imported."""

from tests.worker.processes import mark

mark("script imported")


def main():
    mark("script ran")
