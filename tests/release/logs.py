"""A log in either store, as something to serve, copy, damage and compare."""

import hashlib
import shutil
from pathlib import Path

from tests.support.postgres import new_log_name, url_of


class Directory:
    def __init__(self, folder):
        self.folder, self.flags = folder, []
        self.as_target = ["--data", folder]

    def copy(self, folder):
        return Directory(shutil.copytree(self.folder, folder))

    def damage(self, text):
        for path in self.folder.glob("*.log"):
            if text in (data := path.read_bytes()):
                path.write_bytes(data.replace(text, text.swapcase()))

    def fingerprint(self):
        return {path.name: hashlib.sha1(path.read_bytes()).digest() for path in self.folder.iterdir()}


class Schema:
    folder = Path("unused")

    def __init__(self, cluster, takeover_ms=1000):
        self._cluster, log = cluster, new_log_name()
        self._name = f"qd_{log}"
        self.flags = self.as_target = ["--store", url_of(cluster.host, takeover_ms=takeover_ms), "--log", log]

    def _tables(self):
        query = "SELECT tablename FROM pg_tables WHERE schemaname = $1"
        return {table: f'"{self._name}".{table}' for (table,) in self._cluster.sql(query, self._name)}

    def copy(self, _folder):
        copy = Schema(self._cluster)
        steps = [f'CREATE SCHEMA "{copy._name}";']
        for table, old in self._tables().items():
            new = f'"{copy._name}".{table}'
            steps.append(f"CREATE TABLE {new} (LIKE {old} INCLUDING ALL); INSERT INTO {new} TABLE {old};")
        self._cluster.sql(f"DO $$ BEGIN {' '.join(steps)} END $$")
        return copy

    def damage(self, text):
        spoil = (
            "SET frame = overlay(frame PLACING $2 FROM position($1 IN frame)) WHERE position($1 IN frame) > 0"
        )
        for table, name in self._tables().items():
            if table.startswith("extent_"):
                self._cluster.sql(f"UPDATE {name} {spoil}", text, text.swapcase())

    def fingerprint(self):
        rows = "SELECT md5(it::text) FROM {} AS it ORDER BY 1"
        return {table: self._cluster.sql(rows.format(name)) for table, name in self._tables().items()}

    def head(self, column):
        return self._cluster.sql(f'SELECT {column} FROM "{self._name}".head')[0][0]
