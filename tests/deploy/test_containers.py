"""The image, the Compose file and the Kubernetes manifest, as far as they go without a container engine."""

import json
import re
import shlex
import shutil
import sys
import tomllib
import zipfile

import kubernetes_validate
import pytest
import trustme
import yaml

from qd_client import Client
from tests.deploy.machine import DEPLOY, PAGE, ROOT
from tests.support.environment import eventually, require
from tests.web.http import Http

DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
SERVICE, STATEFUL_SET = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
POD = STATEFUL_SET["spec"]["template"]["spec"]
TEMPORARY = "/tmp"
"""The root file system is read-only, and some commands need temporary files."""


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


def on_the_page(pattern):
    return shlex.split(re.search(rf"^{pattern}", PAGE.read_text(), re.MULTILINE)[1])


class Container:
    def __init__(self, machine, env):
        self._machine = machine
        machine.install("/opt/qd")
        machine.path(instruction("VOLUME")).mkdir(parents=True)
        source, target = instruction("COPY").split()
        shutil.copy(ROOT / source, machine.path(target))
        self.env = dict(pair.split("=") for pair in instruction("ENV").split()) | env

    def _env(self):
        env = {name: self._machine.mapped(value) for name, value in self.env.items()}
        env |= {name: self._machine.on_loopback(env[name]) for name in ("QD_LISTEN", "QD_HTTP")}
        return env | {"PATH": env["PATH"].replace("$PATH", self._machine.env["PATH"])}

    def run(self, *arguments):
        return self._machine.run([*json.loads(instruction("ENTRYPOINT")), *arguments], self._env())

    def start(self):
        command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
        self._machine.start(command, self.env["QD_LISTEN"], self.env["QD_HTTP"], self._env())

    def execute(self, command):
        """As `docker exec` does. The daemon is the container's process 1."""
        command = [re.sub(r"\b1$", str(self._machine.process.pid), word) for word in command]
        url = f"qd://127.0.0.1:{self._machine.ports[7733]}"
        return self._machine.run(command, self._env() | {"QD_URL": url})

    def is_healthy(self):
        command = json.loads(self._machine.mapped(instruction("HEALTHCHECK").partition("CMD")[2]))
        done = self._machine.run(command, self._env())
        assert done.returncode in (0, 1) and "Traceback" not in done.stdout
        return done.returncode == 0


def test_image_can_build_the_whole_package_from_what_dockerignore_admits(machine):
    first, *rules = [it for it in (ROOT / ".dockerignore").read_text().splitlines() if it[0] != "#"]
    assert first == "*"
    for name in [rule[1:] for rule in rules if rule[0] == "!"]:
        (target := machine.folder / name).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target)
    assert (machine.folder / instruction("COPY").split()[0]).exists()
    built = machine.run([sys.executable, "-m", "hatchling", "build", "--target", "wheel"])
    assert built.returncode == 0, built.stdout
    with zipfile.ZipFile(*machine.folder.glob("dist/*.whl")) as wheel:
        assert {"qd/server/daemon.py", "qd/web/static/index.html", "qd_client/__init__.py"} <= {
            *wheel.namelist()
        }
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(re.search(r"/source\[(.*?)\]", DOCKERFILE)[1].split(",")) <= extras.keys()


def test_compose_file_is_valid_and_agrees_with_the_image(machine):
    done = machine.run([require("docker-compose"), "--file", DEPLOY / "compose.yaml", "config", "--quiet"])
    assert done.returncode == 0, done.stdout
    service = COMPOSE["services"]["qd"]
    assert (DEPLOY / service["build"]["context"] / service["build"]["dockerfile"]).is_file()
    assert [port.split(":")[-1] for port in service["ports"]] == instruction("EXPOSE").split()
    assert [volume.split(":")[1] for volume in service["volumes"]] == [instruction("VOLUME"), TEMPORARY]


def test_compose_service_needs_a_token_keeps_its_data_in_the_volume_and_reports_its_health(machine):
    container = Container(machine, COMPOSE["services"]["qd"]["environment"])
    refused = container.run(*json.loads(instruction("CMD")))
    assert refused.returncode and "tokens.toml" in refused.stdout
    token = re.search(r"qd_\w{48}", container.run(*on_the_page("docker compose .* run --rm qd (.*)")).stdout)[
        0
    ]
    container.start()
    assert container.is_healthy()
    with Client(f"qd://127.0.0.1:{machine.ports[7733]}", token=token) as client:
        client.put("mail", b"hello")
    assert Http(machine.ports[7780], token).get("/length/mail", {"Host": "qd:7780"}).body == b"1"
    assert list(machine.path(instruction("VOLUME")).glob("*/*.log"))
    machine.stop()
    assert not container.is_healthy()


@pytest.mark.parametrize("reload", ["docker compose .* exec qd (sh .*)", "kubectl exec qd-0 -- (sh .*)"])
def test_signal_from_inside_the_container_reloads_the_tokens(machine, reload):
    """`docker kill` would mark the container as stopped by hand, whatever the signal."""
    container = Container(machine, {})
    container.run("token", "ops", "--admin", "*")
    container.start()
    token = re.search(r"qd_\w{48}", container.run("token", "app", "--admin", "*").stdout)[0]
    assert container.execute(on_the_page(reload)).returncode == 0
    eventually(lambda: Http(machine.ports[7780], token).get("/?name=mail&message=hello").status == 200)
    container.env["QD_TOKEN"] = token
    exported = container.execute(on_the_page("docker compose .* --env QD_TOKEN qd (qd export mail)"))
    assert json.loads(exported.stdout)["body"] == "hello"


def test_health_check_follows_tls(machine):
    pem = machine.folder / "qd.pem"
    trustme.CA().issue_cert("qd.example.com").private_key_and_cert_chain_pem.write_to_path(pem)
    container = Container(machine, {"QD_TLS_CERT": str(pem)})
    container.run("token", "ops", "--admin", "*")
    container.start()
    assert container.is_healthy()


@pytest.mark.parametrize("resource", [SERVICE, STATEFUL_SET], ids=lambda it: it["kind"])
def test_manifest_fits_the_kubernetes_schema(resource):
    assert kubernetes_validate.validate(resource, "1.30", strict=True) == "1.30"
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(resource | {"spec": resource["spec"] | {"typo": 1}}, "1.30", strict=True)


def test_manifest_agrees_with_the_image_and_the_page():
    (spec,), security = POD["containers"], POD["securityContext"]
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    assert f"{security['runAsUser']}:{security['runAsGroup']}" == instruction("USER") != "0:0"
    assert [str(ports[port["targetPort"]]) for port in SERVICE["spec"]["ports"]] == instruction(
        "EXPOSE"
    ).split()
    assert SERVICE["spec"]["selector"] == STATEFUL_SET["spec"]["template"]["metadata"]["labels"]
    mounts = {mount["name"]: mount["mountPath"] for mount in spec["volumeMounts"]}
    (claim,), (volume, scratch) = STATEFUL_SET["spec"]["volumeClaimTemplates"], POD["volumes"]
    assert mounts[claim["metadata"]["name"]] == instruction("VOLUME")
    assert (mounts[scratch["name"]], scratch["emptyDir"]) == (TEMPORARY, {})
    secret, file = on_the_page("kubectl create secret generic (.*)")
    assert volume["secret"]["secretName"] == secret
    assert {"name": "QD_TOKEN_FILE", "value": f"{mounts[volume['name']]}/{file.split('=')[1]}"} in spec["env"]


def test_pod_starts_answers_its_probes_and_knows_its_names(machine):
    (spec,) = POD["containers"]
    env = {it["name"]: it["value"].replace("$(NAMESPACE)", "shop") for it in spec["env"] if "value" in it}
    container = Container(machine, env)
    token = re.search(r"qd_\w{48}", container.run(*on_the_page("qd (token .*)")).stdout)[0]
    (mounted := machine.path(env["QD_TOKEN_FILE"])).parent.mkdir(parents=True)
    shutil.move(machine.folder / mounted.name, mounted)
    container.start()
    ports = {port["name"]: machine.ports[port["containerPort"]] for port in spec["ports"]}
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        request = spec[probe]["httpGet"]
        assert Http(ports[request["port"]]).get(request["path"]).status == 200
    for name, status in {"qd": 200, "qd.shop.svc.cluster.local": 200, "qd.other": 403}.items():
        assert Http(ports["http"], token).get("/metrics", {"Host": name}).status == status
