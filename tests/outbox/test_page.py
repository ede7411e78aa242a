import subprocess
import sys

import sqlalchemy as sa

from qd_client.sqlalchemy import Outbox
from tests.worker.processes import examples


def test_every_example_of_the_page(lite, processes):
    shop, producer, relay, _ = examples("outbox.md")
    (processes.directory / "shop.py").write_text(shop)
    (processes.directory / "producer.py").write_text(producer)
    assert processes.start("producer", QD_URL=lite.qd_url).wait(60) == 0
    assert (lite.ready("shop"), lite.ready("audit")) == (['{"order":2}', '{"order":1}'], ['{"order":1}'])

    with lite.new_engine(f"sqlite:///{processes.directory}/shop.db").begin() as connection:
        Outbox(sa.MetaData()).put(connection, lite.queue, "left")
    command = relay.replace("python", sys.executable)
    subprocess.run(command, shell=True, check=True, cwd=processes.directory, env={"QD_URL": lite.qd_url})
    assert (lite.ready(), processes.log) == (["left"], "")


def test_the_queries_show_what_is_parked_and_try_it_again(app):
    behind, parked, retry, _ = map(sa.text, examples("outbox.md")[-1].split(";"))
    app.client.configure(app.queue, max_messages=1)
    app.commit("stored", "parked")
    app.leave("waiting")
    first = app.rows()[0]
    with app.engine.begin() as connection:
        assert connection.execute(behind).all() == [(2, 1, first.added_at_ms)]
        assert connection.execute(parked).all() == [(first.id, app.queue, 1, first.error)]
        connection.execute(retry)
    app.client.configure(app.queue, max_messages=0)
    app.relay()
    assert app.ready() == ["stored", "parked", "waiting"]
