"""The packed tarball, installed in a fresh project and loaded in every way that Node users load packages."""

import json
import shlex
import shutil
import tarfile

import pytest

from tests.languages.node import PACKAGE, new_project, run_in

NAMES = "{ Client, GiveUp, QdError, Retry, Shards, Snooze, Worker, jobHeaders }"
# Both JavaScript and strict TypeScript.
APP = """
async function main() {
  const client = new Client(), keep_ms = 60_000;
  const worker = new Worker(client, "jobs");
  worker.job("double", (job) => job.data * 2);
  worker.job("bytes", () => new Uint8Array([0, 255]));
  worker.job("fail", () => { throw new GiveUp("no such user"); });
  const ids = [
    await client.enqueue("jobs", "double", 21, { keep_ms }),
    await client.put("jobs", Buffer.from("1"), { keep_ms, headers: jobHeaders("bytes") }),
    await client.enqueue("jobs", "fail", null, { keep_ms }),
  ];
  await worker.run({ burst: true });
  const results = [
    await client.result("jobs", ids[0]),
    (await client.result("jobs", ids[1])).toString("hex"),
    await client.result("jobs", ids[2]).catch((error) => error instanceof QdError && error.outcome),
    [Retry.name, Shards.name, Snooze.name].every(Boolean),
  ];
  await client.close();
  return JSON.stringify(results);
}
"""
RESULTS = '[42,"00ff","dead",true]'
IMPORTING = f'import {NAMES} from "qd-client";{APP}main().then(console.log);'
REQUIRING = f'const {NAMES} = require("qd-client");{APP}'
FAKE_TIMERS = """
test("fake timers neither hold a call up nor time it out", async () => {
  jest.useFakeTimers();
  jest.resetModules(); // As with `enableGlobally`, they are fake before the package loads.
  const client = new (require("qd-client").Client)(), events = [];
  for (const name of ["connected", "disconnected"]) client.on(name, () => events.push(name));
  await client.call("ping");
  const putting = client.put("q", "x");
  jest.advanceTimersByTime(3_600_000);
  await putting;
  await client.close();
  expect(events).toEqual(["connected"]);
}, 50_000);
"""


@pytest.fixture(scope="module")
def tarball(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    return folder / run_in(folder, "npm", "pack", PACKAGE)[-1]


@pytest.fixture(scope="module")
def project(tarball):
    return new_project(tarball.parent / "project", f"npm install {shlex.quote(str(tarball))}")


def test_the_tarball_is_well_formed(tarball):
    with tarfile.open(tarball) as archive:
        assert {name.split("/")[1] for name in archive.getnames()} == {
            "LICENSE",
            "README.md",
            "package.json",
            "src",
        }
    run_in(tarball.parent, "publint", "run", "--strict", tarball)
    run_in(tarball.parent, "attw", "--no-definitely-typed", tarball)


def test_the_lock_names_no_registry():
    packages = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    assert [name for name, package in packages.items() if "resolved" in package] == []


def test_import_and_require(project, qd_daemon):
    (project / "app.mjs").write_text(IMPORTING)
    (project / "app.cjs").write_text(REQUIRING + "main().then(console.log);")
    for app in ("app.mjs", "app.cjs"):
        assert run_in(project, "node", app, QD_URL=qd_daemon.url) == [RESULTS]


def test_typescript_under_each_module_resolution(project, qd_daemon):
    (project / "typed.ts").write_text(IMPORTING)

    def compile_as(module, resolution, *flags):
        options = ["--strict", "--target", "es2020", "--lib", "es2020", "--skipDefaultLibCheck", *flags]
        run_in(project, "tsc", *options, "--module", module, "--moduleResolution", resolution, "typed.ts")

    compile_as("commonjs", "node10")
    assert run_in(project, "node", "typed.js", QD_URL=qd_daemon.url) == [RESULTS]
    compile_as("node16", "node16", "--noEmit", "--skipLibCheck")
    compile_as("esnext", "bundler", "--noEmit", "--skipLibCheck")


def test_jest_needs_no_configuration_and_exits_by_itself(project, qd_daemon, tmp_path):
    test = f"test('jobs', async () => expect(await main()).toBe({RESULTS!r}), 50_000);"
    (project / "app.test.js").write_text(REQUIRING + test + FAKE_TIMERS)
    report = json.loads(run_in(project, "jest", "--json", QD_URL=qd_daemon.url, TMPDIR=tmp_path)[-1])
    assert (report["numPassedTests"], report["numTotalTests"]) == (2, 2)


def test_a_commonjs_bundle(project, qd_daemon, tmp_path):
    (project / "bundled.mjs").write_text(IMPORTING)
    run_in(project, "esbuild", "bundled.mjs", "--bundle", "--minify", "--platform=node", "--outfile=out.cjs")
    shutil.move(project / "out.cjs", tmp_path)  # Away from node_modules.
    assert run_in(tmp_path, "node", "out.cjs", QD_URL=qd_daemon.url) == [RESULTS]
