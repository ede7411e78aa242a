"""The real daemon, with a clock that a test moves on and a disk that it fills."""

from tests.client.full_disk import FillableDaemon
from tests.web.http import WITH_HTTP

_PATCH = """
import time
from qd.store.files import FileStore

def ahead(clock_ns):
    return lambda: clock_ns() + os.path.getsize({minutes!r}) * 60_000_000_000

time.time_ns, time.monotonic_ns = ahead(time.time_ns), ahead(time.monotonic_ns)
FileStore.room = lambda self: ((1 if os.path.exists({low!r}) else 32) << 30, 64 << 30)
Space.full = property(lambda self: os.path.exists({full!r}))
"""


class TroubledDaemon(FillableDaemon):
    def __init__(self, directory):
        self._minutes, self._low = directory / "minutes", directory / "low"
        self._minutes.touch()
        code = _PATCH.format(minutes=str(self._minutes), low=str(self._low), full=str(directory / "full"))
        super().__init__(directory, code, WITH_HTTP)

    def pass_minutes(self, minutes):
        """The file has a byte for each."""
        with self._minutes.open("ab") as file:
            file.write(bytes(minutes))

    def nearly_fill(self):
        """It leaves 1 GiB of 64."""
        self._low.touch()
