"""The figures of the Kubernetes manifests, against the settings that they must agree with."""

import re
from pathlib import Path

import pytest
import yaml

from hlo2trt_service.settings import Settings

FOLDER = Path(__file__).parents[2] / "deploy/kubernetes"
DOCUMENTS = [x for path in FOLDER.glob("*/*.yaml") for x in yaml.safe_load_all(path.read_text())]
DEPLOYMENTS, AUTOSCALERS = (
    {each["metadata"]["name"]: each["spec"] for each in DOCUMENTS if each["kind"] == kind}
    for kind in ("Deployment", "HorizontalPodAutoscaler")
)
POSTGRES_CONNECTIONS = 100 - 3  # By default, less those that it keeps for superusers.


def settings_of(name):
    (shared,) = [x for each in DOCUMENTS for x in each.get("configMapGenerator", ())]
    (container,) = DEPLOYMENTS[name]["template"]["spec"]["containers"]
    given = dict(line.split("=") for line in shared["literals"])
    given |= {each["name"]: each["value"] for each in container.get("env", ())}
    return Settings(**{key.removeprefix("HLO2TRT_").lower(): x for key, x in given.items()})


def most_pods(name):
    return (
        AUTOSCALERS[name]["maxReplicas"] if name in AUTOSCALERS else DEPLOYMENTS[name]["replicas"]
    )


def test_postgres_has_room_for_every_pod_and_its_successor():
    pools = [most_pods(name) * settings_of(name).database_connections for name in DEPLOYMENTS]
    assert 2 * sum(pools) <= POSTGRES_CONNECTIONS
    default = Settings.model_fields["database_connections"].default
    assert sum(map(most_pods, DEPLOYMENTS)) * default <= POSTGRES_CONNECTIONS


@pytest.mark.parametrize("name", AUTOSCALERS)
def test_a_worker_drains_for_longer_than_a_build_may_take(name):
    settings = settings_of(name)
    assert settings.drain_seconds >= settings.max_build_seconds + settings.max_outage_seconds
    pod = DEPLOYMENTS[name]["template"]["spec"]
    assert pod["terminationGracePeriodSeconds"] > settings.drain_seconds


@pytest.mark.parametrize("name", AUTOSCALERS)
def test_workers_scale_to_a_place_for_each_build_that_runs_or_waits(name):
    rules = yaml.safe_load((FOLDER / "prometheus-adapter.yaml").read_text())["rules"]["external"]
    queries = {rule["name"]["as"]: rule["metricsQuery"] for rule in rules}
    (wanted,) = [metric["external"] for metric in AUTOSCALERS[name]["metrics"]]
    assert re.findall(r"hlo2trt_\w+", queries[wanted["metric"]["name"]]) == [
        "hlo2trt_active_builds"
    ]
    assert int(wanted["target"]["averageValue"]) == settings_of(name).workers
