import asyncio
import time

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker

from qd_client.sqlalchemy import _outbox
from qd_client.worker import Worker
from tests.outbox.rig import Base
from tests.support.environment import frozen


@pytest.fixture(params=["sqlite+aiosqlite", "postgresql+asyncpg", "postgresql+psycopg"])
def app(request, app_on):
    app = app_on(request.param.partition("+")[0])
    app.async_url = app.url.set(drivername=request.param)
    return app


def test_jobs_follow_commits_rollbacks_and_savepoints(app):
    @Worker(app.queue).task("note")
    async def note(text: str) -> None: ...

    async def main(engine):
        async with AsyncSession(engine) as session:
            async with session.begin_nested():
                await app.outbox.put_async(session, app.queue, "released, then rolled back")
            await session.rollback()
            async with session.begin():
                async with session.begin_nested() as savepoint:
                    await app.outbox.put_async(session, app.queue, "undone")
                    await savepoint.rollback()
                async with session.begin_nested():
                    key = await app.outbox.enqueue_async(session, note.prepare("kept"))
                assert app.ready() == []
            return key

    key = app.run_async(main)
    assert (app.ready(), app.rows()) == (['{"text":"kept"}'], [])
    assert app.client.get(app.queue, key=key).headers["job-type"] == "note"


def test_many_tasks_share_a_pool_of_one(app):
    async def main(engine):
        scoped = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)

        async def request(body):
            await app.outbox.put_async(scoped, app.queue, body)
            await scoped.commit()
            await scoped.remove()

        await asyncio.gather(*map(request, "abcdefgh"))

    app.run_async(main, pool_size=1, max_overflow=0)
    assert (sorted(app.ready()), app.rows()) == (list("abcdefgh"), [])


@pytest.mark.parametrize("isolation", ["SERIALIZABLE", "AUTOCOMMIT"])
def test_a_relay_on_the_loop_sends_what_a_connection_left_until_it_is_cancelled(app, isolation):
    async def main(engine):
        relay = asyncio.create_task(app.outbox.relay_async(engine))
        async with engine.begin() as connection:
            await app.outbox.put_async(connection, app.queue, "job")
        async with asyncio.timeout(30):
            while not app.puts():
                await asyncio.sleep(0.01)
        relay.cancel()
        with pytest.raises(asyncio.CancelledError):
            await relay
        await app.outbox.relay_async(engine, burst=True)

    app.run_async(main, isolation_level=isolation)
    assert (app.ready(), app.rows()) == (["job"], [])


def test_sqlite_in_memory(lite):
    async def main(engine):
        async with engine.begin() as connection:
            await connection.run_sync(Base.metadata.create_all)
        async with AsyncSession(engine) as session, session.begin():
            await lite.outbox.put_async(session, lite.queue, "job")

    lite.run_async(main, "sqlite+aiosqlite://")
    assert lite.ready() == ["job"]


def test_the_loop_runs_while_qd_is_frozen_and_a_cancelled_commit_leaves_a_session_that_works(app, daemon):
    async def main(engine):
        async with AsyncSession(engine) as session:
            await app.outbox.put_async(session, app.queue, "job")
            with frozen(daemon):
                started, committed = time.monotonic(), asyncio.Event()
                sa.event.listen(session.sync_session, "after_commit", lambda _: committed.set())
                commit = asyncio.create_task(session.commit())
                while not await asyncio.to_thread(app.rows):
                    await asyncio.sleep(0.01)
                await asyncio.sleep(0.1)
                assert not committed.is_set()
                commit.cancel()
                with pytest.raises(asyncio.CancelledError):
                    await commit
                assert time.monotonic() - started < _outbox.TIMEOUT_S
            await session.rollback()
            assert await session.scalar(sa.select(1)) == 1
        await app.outbox.relay_async(engine, burst=True)

    app.run_async(main)
    assert (app.ready(), app.rows()) == (["job"], [])


def test_the_wrong_form_is_refused(lite):
    async def main(engine):
        with pytest.raises(TypeError, match="_async"):
            lite.outbox.put(AsyncSession(engine), "q", "x")
        with pytest.raises(TypeError, match="not async_sessionmaker"):
            await lite.outbox.put_async(async_sessionmaker(engine), "q", "x")
        with pytest.raises(TypeError, match="relay_async an AsyncEngine"):
            lite.outbox.relay(engine)
        with pytest.raises(TypeError, match="in a thread"):
            await lite.outbox.relay_async(lite.engine)

    lite.run_async(main)
