"""A queue's tenants by name. Those in use are open, as objects; the rest are packed, to save memory.

An object that `get` or `add` has returned may be packed by the next such call, so change it before that.
"""

from collections.abc import Iterator
from itertools import islice

from qd.engine.state.turns import Tenant
from qd.engine.tables.table import Pool
from qd.records.entries import TenantRow


class Roster:
    __slots__ = ("_count", "_most_open", "_packed", "open")

    def __init__(self, pool: Pool) -> None:
        self.open: dict[str, Tenant] = {}
        self._packed: dict[str, bytes] = {}
        """That of an open tenant is out of date."""
        self._most_open = max(1, pool.capacity * pool.page_rows // 16)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def names(self) -> list[str]:
        return [*self._packed, *[name for name in self.open if name not in self._packed]]

    def look(self, name: str) -> Tenant | None:
        """To read only. It opens nothing."""
        tenant = self.open.get(name)
        return Tenant.unpacked(name, self._packed[name]) if not tenant and name in self._packed else tenant

    def depth_of(self, name: str) -> int:
        if tenant := self.open.get(name):
            return tenant.ready
        return Tenant.ready_in(self._packed[name]) if name in self._packed else 0

    def get(self, name: str) -> Tenant | None:
        if (tenant := self.open.get(name)) is None and (tenant := self.look(name)):
            self._admit(tenant)
        return tenant

    def add(self, name: str) -> Tenant:
        self._count += 1
        self._admit(tenant := Tenant(name))
        return tenant

    def _admit(self, tenant: Tenant) -> None:
        if len(self.open) >= self._most_open:
            for name in list(islice(self.open, 1 + self._most_open // 16)):
                self._packed[name] = self.open.pop(name).packed()
        self.open[tenant.name] = tenant

    def remove(self, name: str) -> None:
        """Of one that is open."""
        self._count -= 1
        del self.open[name]
        self._packed.pop(name, None)

    def freeze(self) -> Iterator[TenantRow]:
        """The rows as they are now, however much later they are read."""
        frozen = self._packed | {name: tenant.packed() for name, tenant in self.open.items()}
        return (Tenant.unpacked(*pair).row() for pair in frozen.items())
