import shutil
import tomllib
from urllib.error import HTTPError

import pytest
import yaml

from midas import UnauthenticatedError
from midas_client import Client, Tls
from tests.conftest import eventually
from tests.deploy.programs import DEPLOY, ROOT, run
from tests.server.events import http

CHART = DEPLOY / "helm" / "midas"
REQUIRED = ["image.repository=example/midas-dialog", "redis.secret=store"]
GUARDED = [*REQUIRED, "tls.secret=certificate", "apiKeys.secret=keys"]
KEY = "0123456789abcdef"


def render(*values):
    text = run("helm", "template", "voice", CHART, "--set", ",".join(values))
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def test_it_lints_and_has_the_packages_version():
    run("helm", "lint", "--strict", CHART, "--set", ",".join(GUARDED))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert pod_of(render(*GUARDED))["containers"][0]["image"] == f"example/midas-dialog:{version}"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (REQUIRED, "tls.secret"),
        ([*REQUIRED, "tls.secret=a"], "apiKeys.secret"),
        ([*REQUIRED, "apiKeys.secret=a"], "tls.secret"),
        ([*REQUIRED, "insecure=no"], "insecure"),
        ([*REQUIRED, "insecure=true", "tls.clientCaSecret=a"], "needs tls.secret"),
        ([*GUARDED, "redis.secret="], "redis.secret"),
        ([*GUARDED, "image.repository="], "image.repository"),
    ],
)
def test_unsafe_or_missing_values_are_refused_by_name(values, named):
    assert named in run("helm", "template", CHART, "--set", ",".join(values), fails=True)


def test_all_objects_select_the_pods_and_only_grpc_is_exposed():
    objects = render(*GUARDED, "podMonitor.enabled=true", "podMonitor.labels.release=watch")
    deployment = objects["Deployment"]
    labels = deployment["spec"]["template"]["metadata"]["labels"]
    for kind in ("Deployment", "PodDisruptionBudget", "PodMonitor"):
        assert objects[kind]["spec"]["selector"]["matchLabels"] == labels
    assert objects["Service"]["spec"]["selector"] == labels
    assert [port["targetPort"] for port in objects["Service"]["spec"]["ports"]] == ["grpc"]
    assert objects["PodMonitor"]["metadata"]["labels"]["release"] == "watch"
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
    assert "replicas" not in deployment["spec"]  # or each upgrade would undo the autoscaler's work


def test_a_mesh_with_gpus_and_fixed_replicas():
    objects = render(*REQUIRED, "insecure=true", "gpu.enabled=true", "autoscaling.enabled=false", "drain.seconds=60")
    (container,) = pod_of(objects)["containers"]
    assert {"--insecure", "--device=cuda"} <= set(container["args"])
    assert container["image"].endswith("-gpu")
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert objects["Deployment"]["spec"]["replicas"] == 2
    assert "HorizontalPodAutoscaler" not in objects
    assert pod_of(objects)["terminationGracePeriodSeconds"] > 5 + 60 + 10


def test_the_rendered_command_serves_passes_its_probes_and_drains(tmp_path, certificates, redis_server, start_server):
    pod = pod_of(render(*GUARDED, "tls.clientCaSecret=callers", "drain.delaySeconds=2"))
    (container,) = pod["containers"]
    (tmp_path / "keys").write_text(f"acme:{KEY}\n")
    secrets = {
        "certificate": {"tls.crt": certificates / "server.pem", "tls.key": certificates / "server.key"},
        "callers": {"ca.crt": certificates / "ca.pem"},
        "keys": {"keys": tmp_path / "keys"},
    }
    folders = {each["name"]: tmp_path / each["mountPath"].lstrip("/") for each in container["volumeMounts"]}
    for volume in (each for each in pod["volumes"] if "secret" in each):
        folders[volume["name"]].mkdir(parents=True)
        for name, source in secrets[volume["secret"]["secretName"]].items():
            shutil.copy(source, folders[volume["name"]] / name)
    command, *arguments = [each.replace("=/", f"={tmp_path}/") for each in container["args"]]
    for port in container["ports"]:
        arguments = [each.replace(f"0.0.0.0:{port['containerPort']}", "127.0.0.1:0") for each in arguments]
    assert command == "serve"
    assert "0.0.0.0" not in str(arguments)
    env = {each["name"]: each.get("value", redis_server.url) for each in container["env"]}
    server = start_server(*arguments, env=env)

    def passes(probe):
        try:
            http(server, container[f"{probe}Probe"]["httpGet"]["path"])
        except HTTPError:
            return False
        return True

    assert all(map(passes, ("startup", "readiness", "liveness")))
    tls = Tls(certificates / "ca.pem", certificates / "alice.pem", certificates / "alice.key")
    with Client(server.address, tls=tls) as stranger, pytest.raises(UnauthenticatedError):
        stranger.describe()
    with Client(server.address, tls=tls, api_key=KEY) as client:
        assert client.tag_turn("from-the-chart", "hello there").acts
    assert redis_server.client.keys("*acme:from-the-chart")
    server.process.terminate()
    eventually(lambda: not passes("readiness"))
    assert passes("liveness")
    assert server.process.wait(pod["terminationGracePeriodSeconds"]) == 0
