"""What can be checked of docker/ with no engine: its files agree with the project, and its commands run."""

import os
import re
import subprocess
import sys
import tomllib

import yaml

from streamfold.app.local.demo_stream import SETTINGS
from streamfold.app.options import groups
from streamfold.settings import variable
from tests.broker import POM, free_ports
from tests.support import ROOT
from tests.tools.support import command, lines, running, until

DOCKER = ROOT / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
DOCKERFILE = (DOCKER / "Dockerfile").read_text()


def test_no_port_is_published_beyond_loopback():
    published = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert len(published) == 4 and all(port.startswith("127.0.0.1:") for port in published)


def test_the_image_is_built_from_all_that_the_package_needs_and_does_not_run_as_root():
    copied = {source for line in re.findall(r"^COPY ([^-].*) \S+$", DOCKERFILE, re.M) for source in line.split()}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {"streamfold", "app", "agents", "tables", "setup.py", *project["project"]["license-files"]}
    assert copied >= {*needed, project["project"]["readme"], "pyproject.toml"}
    assert all((ROOT / source).exists() for source in copied)
    assert copied == set(re.findall(r"^!(.*)$", (DOCKER / "Dockerfile.dockerignore").read_text(), re.M))
    assert int(re.findall(r"^USER (\d+)", DOCKERFILE, re.M)[-1]) > 0


def test_the_variables_are_settings_and_kafka_is_the_version_that_is_tested():
    given = SERVICES["worker-1"]["environment"]
    known = {variable(name) for group in groups().values() for name in group.__struct_fields__}
    assert {
        *(name for name in given if not name.startswith("AWS_")),
        *re.findall(r"STREAMFOLD_\w+", DOCKERFILE),
    } <= known
    assert all(given[variable(name)] == value for name, value in SETTINGS.items())
    assert f"<version>{SERVICES['kafka']['image'].partition(':')[2]}</version>" in POM.read_text()
    assert f"://{given['STREAMFOLD_BROKER']}," in SERVICES["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]


def test_the_services_commands_publish_clusters_and_pass_their_health_check(broker, s3, bucket, name, tmp_path):
    worker, [port] = SERVICES["worker-1"], free_ports(1)
    here = {"broker": broker.address, "topic": name, "name": name, "web_bind": "127.0.0.1", "web_port": port}
    here["archive_url"] = bucket
    env = os.environ | worker["environment"] | s3.environment
    env |= {variable(setting): str(value) for setting, value in here.items()}
    command(broker, *SERVICES["topics"]["command"], env=env)
    script = DOCKER / os.path.basename(SERVICES["producer"]["entrypoint"][1])
    probe = [sys.executable, "-c", worker["healthcheck"]["test"][-1].replace(":6066/", f":{port}/")]
    with (
        running(*worker["command"], env=env, cwd=tmp_path),
        subprocess.Popen([sys.executable, script], env=env) as producer,
    ):
        try:
            assert lines(command(broker, "watch", "--name", name, "--count", 1))[0]["columns"] == ["x", "y"]
            until(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
        finally:
            producer.kill()
