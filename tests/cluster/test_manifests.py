"""The files in cluster/ fit their schemas, each other and the code. Nothing here starts or builds them."""

import json
import re
import shlex
from importlib import metadata
from pathlib import Path, PurePosixPath

import jsonschema
import kubernetes_validate
import pytest
import yaml
from dockerfile_parse import DockerfileParser

from lsam.study.file import read_study
from ray_jobs.main import make_parser

ROOT = Path(__file__).parents[2]
RAY = metadata.distribution("ray")
KUBERNETES = "1.33"


def read(name):
    return (ROOT / name).read_text("utf-8")


def pod_templates(job):
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    return [job["spec"]["submitterPodTemplate"], *(group["template"] for group in groups)]


def validate_rayjob(text):
    account, job = yaml.safe_load_all(text)
    jsonschema.Draft202012Validator(yaml.safe_load(read("tests/cluster/rayjob-schema.yaml"))).validate(job)
    wrapper = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": job["metadata"]}
    for resource in [account, *(wrapper | {"template": template} for template in pod_templates(job))]:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)


def validate_vm(text):
    schema = json.loads(RAY.locate_file("ray/autoscaler/ray-schema.json").read_text())
    jsonschema.Draft7Validator(schema).validate(yaml.safe_load(text))


VALIDATORS = {"rayjob.yaml": validate_rayjob, "vm.yaml": validate_vm}


def parse(command):
    program, *arguments = shlex.split(command)
    assert program == "lsam"
    return make_parser().parse_args(arguments)


@pytest.fixture(scope="module")
def job():
    return list(yaml.safe_load_all(read("cluster/rayjob.yaml")))[-1]


@pytest.fixture(scope="module")
def vm():
    return yaml.safe_load(read("cluster/vm.yaml"))


@pytest.fixture(scope="module")
def dockerfile():
    return DockerfileParser(str(ROOT / "cluster" / "Dockerfile"))


@pytest.fixture(scope="module")
def copies(dockerfile):
    """Where in the image each path of the repository goes."""
    lines = [step["value"].split() for step in dockerfile.structure if step["instruction"] == "COPY"]
    return {source: line[-1] for line in lines for source in line[:-1] if not source.startswith("--")}


@pytest.fixture(params=["rayjob.yaml", "vm.yaml"])
def deployment(request, job, vm):
    """A manifest's parsed command, and the CPUs, GPUs and least count of each kind of node."""
    if request.param == "vm.yaml":
        return parse(vm["metadata"]["entrypoint"]), {
            name: (kind["resources"]["CPU"], kind["resources"].get("GPU", 0), kind.get("min_workers"))
            for name, kind in vm["available_node_types"].items()
        }
    cluster, nodes = job["spec"]["rayClusterSpec"], {}
    for group in [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]:
        (container,) = group["template"]["spec"]["containers"]
        cpus, gpus = (
            group["rayStartParams"]["num-cpus"],
            container["resources"]["limits"].get("nvidia.com/gpu"),
        )
        nodes[group.get("groupName", "head")] = int(cpus), int(gpus or 0), group.get("minReplicas")
    return parse(job["spec"]["entrypoint"]), nodes


@pytest.mark.parametrize("name", VALIDATORS)
def test_a_manifest_fits_its_schema(name):
    VALIDATORS[name](read(f"cluster/{name}"))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("rayjob.yaml", "backoffLimit", "backOffLimit"),
        ("rayjob.yaml", "authOptions", "authOption"),
        ("rayjob.yaml", "maxReplicas", "maxReplica"),
        ("rayjob.yaml", "annotations", "anotations"),
        ("rayjob.yaml", "tolerations", "toleration"),
        ("rayjob.yaml", "imagePullPolicy", "imagePulPolicy"),
        ("vm.yaml", "auth_mode", "auth_mod"),
        ("vm.yaml", "min_workers", "min_worker"),
        ("vm.yaml", "worker_run_options", "worker_run_option"),
    ],
)
def test_a_misspelled_key_is_rejected(name, right, wrong):
    with pytest.raises(jsonschema.ValidationError, match=f"'{wrong}' was unexpected"):
        VALIDATORS[name](read(f"cluster/{name}").replace(f"{right}:", f"{wrong}:"))


def test_the_image_copies_paths_that_exist_and_that_docker_can_see(copies):
    assert [source for source in copies if not (ROOT / source).exists()] == []
    assert set(copies) == set(re.findall(r"^!(.+)", read(".dockerignore"), re.MULTILINE))


def test_every_version_of_ray_is_the_installed_one(dockerfile, job, vm):
    assert dockerfile.baseimage.startswith(f"rayproject/ray:{RAY.version}-py3")
    assert job["spec"]["rayClusterSpec"]["rayVersion"] == RAY.version
    images = {each["image"] for template in pod_templates(job) for each in template["spec"]["containers"]}
    for name in ("cluster/Dockerfile", "docs/cluster.md"):
        images.update(re.findall(r"REGISTRY/\S+", read(name)))
    assert images == {vm["docker"]["image"]} == {f"REGISTRY/lsam:ray{RAY.version}"}


def test_the_command_runs_a_large_study_of_the_image_into_s3(deployment, copies):
    args, _ = deployment
    name = PurePosixPath(args.study).relative_to(copies["cluster/studies"])
    study = read_study(ROOT / "cluster" / "studies" / name)
    assert len(study.datasets) * len(study.methods) * study.folds * study.trials >= 10_000
    assert args.out.startswith("s3://")


def test_the_nodes_suit_the_command(deployment):
    args, nodes = deployment
    assert nodes["head"][:2] == (0, 0)
    cpus, gpus, least = nodes["gpu"]
    assert least == 0 and args.gpus_per_trial and args.wait_for_nodes
    assert cpus / args.cpus_per_trial == gpus / args.gpus_per_trial
    cpus, gpus, least = nodes["cpu"]
    assert cpus >= args.cpus_per_trial and not gpus and least >= 1


def test_only_workers_run_on_spot_nodes(job, vm):
    kinds = [each["spec"]["nodeSelector"]["eks.amazonaws.com/capacityType"] for each in pod_templates(job)]
    assert kinds == ["ON_DEMAND", "ON_DEMAND", "SPOT", "SPOT"]
    types = vm["available_node_types"]
    assert {name for name in types if "InstanceMarketOptions" in types[name]["node_config"]} == {"gpu", "cpu"}


def test_clusters_need_a_token_and_send_no_usage_reports(dockerfile, job, vm):
    assert job["spec"]["rayClusterSpec"]["authOptions"]["mode"] == vm["auth_mode"] == "token"
    assert dockerfile.envs["RAY_USAGE_STATS_ENABLED"] == "0"
    # The launcher overrides the image's setting on the head.
    assert "--disable-usage-stats" in vm["head_start_ray_commands"][-1]


def test_every_node_has_a_role_and_no_file_a_credential(job, vm):
    account = next(yaml.safe_load_all(read("cluster/rayjob.yaml")))["metadata"]["name"]
    assert {each["spec"]["serviceAccountName"] for each in pod_templates(job)[1:]} == {account}
    assert all("IamInstanceProfile" in kind["node_config"] for kind in vm["available_node_types"].values())
    for name in ("Dockerfile", *VALIDATORS):
        assert not re.search(r"access_key|aws_credentials|_token\b", read(f"cluster/{name}"), re.IGNORECASE)


def test_the_documented_commands_parse():
    page = read("docs/cluster.md").replace("\\\n", " ")
    commands = re.findall(r"(?:^| -- +)(lsam [^#\n]+)", page, re.MULTILINE)
    assert {shlex.split(command)[1] for command in commands} == {"grid", "status", "report"}
    for command in commands:
        parse(command)
