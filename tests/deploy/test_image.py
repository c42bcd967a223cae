import json
import re
import subprocess
import sys
import tomllib

import yaml

from midas_server.cli.serve import serve
from tests.conftest import free_port
from tests.deploy.programs import DEPLOY, ROOT, run

DOCKERFILE = (DEPLOY / "Dockerfile").read_text()


def test_the_build_is_given_every_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    allowed = (DEPLOY / "Dockerfile.dockerignore").read_text().split()
    for package in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        folder = package.partition("/")[0]
        assert f"COPY {folder} /src/{folder}\n" in DOCKERFILE
        assert f"!{folder}" in allowed


def test_the_health_check_tells_a_ready_server_from_none(server):
    _, *arguments = json.loads(re.search(r"HEALTHCHECK .*\n\s*CMD (.*)", DOCKERFILE)[1])

    def check(address):
        return subprocess.run([sys.executable, *arguments], env={"MIDAS_METRICS_LISTEN": address}).returncode

    assert check(server.metrics) == 0
    assert check(f"127.0.0.1:{free_port()}") == 1


def test_every_variable_is_an_option_of_the_server():
    texts = [path.read_text() for path in DEPLOY.rglob("*") if path.is_file()]
    assert set(re.findall(r"MIDAS_\w+", "\n".join(texts))) <= {option.envvar for option in serve.params}


def test_compose_is_valid_and_publishes_on_loopback_only():
    file = DEPLOY / "compose.yaml"
    services = yaml.safe_load(file.read_text())["services"]
    assert all(port.startswith("127.0.0.1:") for port in services["midas"]["ports"])
    assert "ports" not in services["redis"]
    assert "redis://redis:6379" in run("docker-compose", "--file", file, "config")
