"""A sorted table of tuples: the one structure under every order and index of a queue.

Rows sort as tuples do and differ within their first three fields. A key is any tuple that compares
with them, usually a row's first fields. No step touches more than a page, however large the table.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from qd.engine.tables.pages import UNCHANGED, Changes, FrozenPage, Image, Page, Row
from qd.records.schema import Shape

R = TypeVar("R", bound=Row)

_KEY_FIELDS = 3
_CHANGE_BYTES_FOR_ROW = 32
# Most tables stay empty for ever, so they share one list until they get a page.
_NOTHING: list[Any] = []


class Pool:
    """Bounds how many pages, over all tables, are open at once."""

    __slots__ = ("capacity", "most_changes", "open", "page_rows", "roomy_below")

    def __init__(self, page_rows: int, capacity: int) -> None:
        self.page_rows, self.capacity = page_rows, capacity
        self.most_changes = page_rows // 4
        self.roomy_below = capacity - capacity // 16
        """Short tables come and go. The room that they leave is no reason for a lookup to open a page."""
        self.open: dict[Page, type[Table[Any]]] = {}

    def admit(self, page: Page, kind: "type[Table[Any]]") -> None:
        if len(self.open) >= self.capacity:
            self.close(next(iter(self.open)))
        self.open[page] = kind

    def close(self, page: Page) -> None:
        rows = page.rows or []
        page.last = None if self._is_short(rows) else rows[-1][:_KEY_FIELDS]
        self.open.pop(page).pack(page.image or self.freeze(page))
        # Fewer for one that is overdue to be split.
        page.rows, page.most_changes = None, self.most_changes - max(0, len(rows) - self.page_rows)

    def freeze(self, page: Page) -> Image:
        rows = tuple(page.rows or ())
        page.image = Image(rows, short=self._is_short(rows))
        return page.image

    def _is_short(self, rows: Sequence[Row]) -> bool:
        return 4 * len(rows) <= self.page_rows


class Table(Generic[R]):
    __slots__ = ("firsts", "pages", "pool", "row_count", "variable_bytes")
    shape: ClassVar[Shape]
    named_rows: ClassVar[bool] = False
    """An index keeps plain tuples, which are quicker to make and which the collector stops following."""
    text_column: ClassVar[int | None] = None
    refers_to_parcels: ClassVar[bool] = False
    """If so, `pack` and `changed` keep account of the live bytes in each extent."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.pages: list[Page] = _NOTHING
        """Never holds an empty page, so this is also the test for an empty table."""
        self.firsts: list[Row] = _NOTHING
        """The key of each page's first row."""
        self.row_count = 0
        self.variable_bytes = 0
        """In the columns that have no fixed size, and in the changes of closed pages. With `row_count`, this
        bounds the table's size on disk. Both count a row until it is removed from its page's image."""

    @classmethod
    def pack(cls, image: Image) -> bytes:
        return image.pack()

    def rows_of(self, page: Page) -> list[R]:
        if page.rows is None:
            assert page.image is not None
            self.pool.admit(page, type(self))
            page.rows = rows = page.image.rows(self.shape, self.named_rows)
            if (changes := page.changes).n:
                page.image, page.changes = None, UNCHANGED
                removed = changes.apply(rows, self.shape, self.named_rows)
                self.row_count -= len(removed)
                self.variable_bytes -= len(changes.data) + sum(map(self.variable_bytes_of, removed))
        return page.rows

    def _note(self, page: Page, added: bool, row: R) -> bool:
        """Change a closed page without opening it, unless it is due to be or the pool has room for it."""
        before = page.changes
        if before.n >= page.most_changes or len(self.pool.open) < self.pool.roomy_below:
            return False
        after = self.changed(before, added, row)
        if len(after.data) > self.pool.page_rows * _CHANGE_BYTES_FOR_ROW:
            return False  # A checkpoint's entry holds the changes of many pages, and must stay small.
        page.changes = after
        self.variable_bytes += len(after.data) - len(before.data)
        return True

    def changed(self, changes: Changes, added: bool, row: R) -> Changes:
        return changes.noting(added, row)

    def first(self) -> R:
        page = self.pages[0]
        return (page.rows or self.rows_of(page))[0]

    def find(self, *key: object) -> R | None:
        """The first row that begins with these fields."""
        firsts, width = self.firsts, len(key)
        number = bisect_right(firsts, key)
        if number:
            page = self.pages[number - 1]
            rows = page.rows or self._rows_with(page, key)
            if (index := bisect_left(rows, key)) < len(rows) and rows[index][:width] == key:
                return rows[index]
        if number < len(firsts) and firsts[number][:width] == key:
            page = self.pages[number]
            rows = page.rows or self._rows_with(page, key)
            return rows[bisect_left(rows, key)]
        return None

    def _rows_with(self, page: Page, key: Row) -> list[R]:
        """Of a closed page, at least those that begin as `key` does. It stays closed if the pool is full."""
        if len(self.pool.open) < self.pool.roomy_below:
            return self.rows_of(page)
        assert page.image is not None
        rows = page.image.rows(self.shape, self.named_rows, only=key)
        if page.changes.n and page.changes.may_concern(key[0]):
            page.changes.apply(rows, self.shape, self.named_rows)
        return rows

    def at_or_after(self, key: Row) -> R | None:
        number = bisect_right(self.firsts, key)
        if number:
            page = self.pages[number - 1]
            rows = page.rows or self.rows_of(page)
            if (index := bisect_left(rows, key)) < len(rows):
                return rows[index]
        return self.rows_of(self.pages[number])[0] if number < len(self.pages) else None

    def before(self, key: Row) -> R | None:
        number = bisect_left(self.firsts, key) - 1
        if number < 0:
            return None
        rows = self.rows_of(self.pages[number])
        index = bisect_left(rows, key)
        return rows[index - 1] if index else None

    def last_alike_before(self, key: Row) -> R | None:
        """As `before`, among the rows with the same first field. That needs no page opened."""
        number = bisect_left(self.firsts, key) - 1
        if number < 0:
            return None
        page = self.pages[number]
        rows = page.rows or self._rows_with(page, key)
        index = bisect_left(rows, key)
        return rows[index - 1] if index and rows[index - 1][0] == key[0] else None

    def starting_at(self, key: Row = ()) -> Iterator[R]:
        """Rows from `key` on. The table must not change meanwhile."""
        for number in range(max(bisect_right(self.firsts, key) - 1, 0), len(self.pages)):
            rows = self.rows_of(self.pages[number])
            for index in range(bisect_left(rows, key), len(rows)):
                yield rows[index]

    def add(self, row: R) -> None:
        self.row_count += 1
        if self.text_column is not None:
            self.variable_bytes += len(row[self.text_column].encode())
        if not self.pages:
            self.pages, self.firsts = [], []
            self._add_page(0, [row])
            return
        number = bisect_right(self.firsts, row) - 1
        if number < 0:
            number, self.firsts[0] = 0, row[:_KEY_FIELDS]
        page = self.pages[number]
        if (rows := page.rows) is None:
            if page.last and row > page.last and number == len(self.pages) - 1:
                # With more busy queues than open pages, each put would open and pack a long one.
                self._add_page(number + 1, [row])
                return
            if self._note(page, True, row):
                page.last = None
                return
            rows = self.rows_of(page)
        appends = row > rows[-1]
        if appends and len(rows) >= self.pool.page_rows and number == len(self.pages) - 1:
            # A backlog leaves full pages behind it, and needs none of them until it drains.
            self.pool.close(page)
            self._add_page(number + 1, [row])
            return
        page.image = None
        if appends:
            rows.append(row)
        else:
            insort(rows, row)
        if len(rows) > self.pool.page_rows:
            half = len(rows) // 2
            upper = rows[half:]
            del rows[half:]
            self._add_page(number + 1, upper)

    def append(self, row: R) -> None:
        """As `add`, but quicker for a row with no text that goes at the end of an open page with room."""
        page = self.pages[-1] if self.pages else None
        if page and (rows := page.rows) and len(rows) < self.pool.page_rows and row > rows[-1]:
            self.row_count += 1
            page.image = None
            rows.append(row)
        else:
            Table.add(self, row)

    def _add_page(self, number: int, rows: list[R]) -> None:
        page = Page(rows)
        self.pool.admit(page, type(self))
        self.pages.insert(number, page)
        self.firsts.insert(number, rows[0][:_KEY_FIELDS])

    def discard(self, row: R) -> None:
        """Remove the row that equals `row`, if there is one."""
        number = bisect_right(self.firsts, row) - 1
        if number >= 0:
            page = self.pages[number]
            if (rows := page.rows) is None:
                # The first row stays, so the page stays in its place and is never empty.
                if row[:_KEY_FIELDS] != self.firsts[number] and self._note(page, False, row):
                    return
                rows = self.rows_of(page)
            index = bisect_left(rows, row)
            if index == len(rows) or rows[index] != row:
                return
            if index and self.text_column is not None:
                # As `replace_at`, written out because every key and group comes this way.
                page.image = None
                self.row_count -= 1
                self.variable_bytes -= len(rows.pop(index)[self.text_column].encode())
            else:
                self.replace_at(number, index, None)

    def update(self, old: R, new: R) -> None:
        """Change a row that is there, but neither its text nor its place among the others."""
        number = bisect_right(self.firsts, old) - 1
        self.replace_at(number, bisect_left(self.rows_of(self.pages[number]), old), new)

    def replace_at(self, number: int, index: int, row: R | None) -> None:
        """Change or remove a row of an open page. A new row must sort where the old one did."""
        page = self.pages[number]
        rows = page.rows
        assert rows is not None
        page.image = None
        if row is None:
            self.row_count -= 1
            removed = rows.pop(index)
            if self.variable_bytes:
                self.variable_bytes -= self.variable_bytes_of(removed)
        else:
            rows[index] = row
        if not rows:
            del self.pages[number], self.firsts[number], self.pool.open[page]
        elif not index:
            self.firsts[number] = rows[0][:_KEY_FIELDS]

    def freeze(self) -> tuple[list[Row], list[Image], list[Changes]]:
        """The table as it is now, sharing every page that has not changed."""
        images = [page.image or self.pool.freeze(page) for page in self.pages]
        return self.firsts[:], images, [page.changes for page in self.pages]

    def variable_bytes_of(self, row: R) -> int:
        return 0 if self.text_column is None else len(row[self.text_column].encode())

    def measure(self, rows: Sequence[R]) -> None:
        """Count rows that were loaded without their measures."""
        self.row_count += len(rows)
        self.variable_bytes += sum(map(self.variable_bytes_of, rows))

    def load(self, first: Row, frozen: FrozenPage) -> None:
        if not self.pages:
            self.pages, self.firsts = [], []
        self.firsts.append(first)
        self.pages.append(page := Page(None, frozen.image))
        page.changes, page.most_changes = frozen.changes, self.pool.most_changes


def table_of(row: Shape, text: str | None = None) -> type[Table[Any]]:
    """The type of an index with these rows. `text` names the column that holds a str, if one does."""

    class Index(Table[Any]):
        __slots__ = ()
        shape, text_column = row, row._fields.index(text) if text else None

    return Index
