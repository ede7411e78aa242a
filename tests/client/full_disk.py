"""The real daemon, on a disk that a test declares full."""

import os

from qd.testing import Daemon

_PATCH = """
import os
from qd.errors import Refusal
from qd.writer.space import Effect, Space

update, admit, reserve = Space._update, Space.admit, Space.reserve

def always_guarded(self):
    update(self)
    self.guarded = True

def admit_unless_full(self, effect):
    grows = effect in (Effect.STORES, Effect.GROWS) or (effect is Effect.SPLITS and self._state.leases)
    if grows and os.path.exists({flag!r}):
        with open({refusals!r}, "a") as file:
            print(effect.name, file=file)
        raise Refusal("disk_full", "the disk is full")
    admit(self, effect)

def reserve_unless_full(self, size, growth):
    return not os.path.exists({flag!r}) and reserve(self, size, growth)

Space._update, Space.admit, Space.reserve = always_guarded, admit_unless_full, reserve_unless_full
"""


class FillableDaemon(Daemon):
    """Once filled, it refuses puts, nacks, results and progress, and takes while any lease is open."""

    def __init__(self, directory, more_code="", flags=()):
        self._flag, self._refusals, patch = directory / "full", directory / "refusals", directory / "patch"
        self._refusals.touch()
        patch.mkdir()
        code = _PATCH.format(flag=str(self._flag), refusals=str(self._refusals))
        (patch / "sitecustomize.py").write_text(code + more_code)
        super().__init__(directory / "data", *flags, env=os.environ | {"PYTHONPATH": str(patch)})

    def fill(self):
        self._flag.touch()

    def refused_takes(self):
        return self._refusals.read_text().count("SPLITS")
