"""An application with one table of its own and an outbox."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from qd_client.sqlalchemy import Outbox

_ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+asyncpg"}


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "outbox_test_orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    item: Mapped[str] = mapped_column(sa.String(20))


class App:
    def __init__(self, database_url, client, qd_url, queue):
        self.client, self.queue, self.qd_url = client, queue, qd_url
        self.exits = ExitStack()
        self.url = sa.make_url(database_url)
        self.async_url = self.url.set(drivername=_ASYNC_DRIVERS[self.url.get_backend_name()])
        self.outbox = self.new_outbox()
        self.table, self.engine = self.outbox.table, self.new_engine()
        Base.metadata.create_all(self.engine)
        self.exits.callback(Base.metadata.drop_all, self.engine)

    def new_outbox(self, url=None, **options):
        outbox = Outbox(Base.metadata, url or self.qd_url, **options)
        self.exits.callback(outbox.close)
        return outbox

    def new_engine(self, url=None, **options):
        engine = sa.create_engine(url or self.url, **options)
        self.exits.callback(engine.dispose)
        return engine

    def run_async(self, main, url=None, **options):
        async def run():
            engine = create_async_engine(url or self.async_url, **options)
            try:
                return await main(engine)
            finally:
                await engine.dispose()

        return asyncio.run(run())

    def commit(self, *bodies, outbox=None, engine=None, queue=None, **options):
        """Through a session, which sends them."""
        with Session(engine or self.engine) as session, session.begin():
            return [(outbox or self.outbox).put(session, queue or self.queue, it, **options) for it in bodies]

    def leave(self, *bodies, queue=None, **options):
        """Through a connection, which leaves them for a relay."""
        with self.engine.begin() as connection:
            return [self.outbox.put(connection, queue or self.queue, it, **options) for it in bodies]

    def relay(self, outbox=None):
        (outbox or self.outbox).relay(self.engine, burst=True)

    @contextmanager
    def relaying(self, outbox=None, engine=None):
        stop = threading.Event()
        relay = (outbox or self.outbox).relay
        thread = threading.Thread(target=relay, args=[engine or self.engine], kwargs={"stop": stop})
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def rows(self):
        with self.engine.connect() as connection:
            return connection.execute(self.table.select().order_by(self.table.c.id)).all()

    def update(self, *where, **values):
        with self.engine.begin() as connection:
            connection.execute(self.table.update().where(*where).values(values))

    def orders(self):
        with Session(self.engine) as session:
            return list(session.scalars(sa.select(Order.item).order_by(Order.id)))

    def ready(self, queue=None):
        return [message.body for message in self.client.peek(queue or self.queue, 1000)]

    def puts(self):
        return self.client.stats(self.queue)["put_total"]


def text_of(url):
    return url.render_as_string(hide_password=False)
