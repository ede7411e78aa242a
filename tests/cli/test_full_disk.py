from qd_client import Client
from tests.client.full_disk import FillableDaemon
from tests.support.command import Qd

END_BACKUPS_AT_A_READ = """
from qd.ops import backup
read = backup._read

def ending(writer, *args):
    writer.maintenance.end_backups()
    return read(writer, *args)

backup._read = ending
"""


def test_a_backup_that_loses_its_room_says_so_and_leaves_the_older_one(tmp_path):
    archive = tmp_path / "backups" / "nightly"
    archive.parent.mkdir()
    archive.write_text("older")
    with FillableDaemon(tmp_path, END_BACKUPS_AT_A_READ) as daemon, Client(daemon.url) as client:
        client.put("q", "x")
        said = Qd(daemon.url)("backup", str(archive), code=1).stderr
    assert said == "qd: the disk is full and needed the room that this backup held; begin again\n"
    assert [(file, file.read_text()) for file in archive.parent.iterdir()] == [(archive, "older")]
