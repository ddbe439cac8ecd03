"""A real two-node Ray cluster and a real S3-compatible server, both on loopback."""

import os
import secrets
import socket
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

SECRET = "secret-" + secrets.token_hex(8)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Bucket:
    def __init__(self):
        self.port, self.secret = free_port(), SECRET
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def start(self):
        """The objects live in this process, so they outlast a stop."""
        from moto.server import ThreadedMotoServer

        self.server = ThreadedMotoServer("127.0.0.1", self.port, verbose=False)
        self.server.start()

    def stop(self):
        self.server.stop()


@pytest.fixture(scope="module")
def bucket():
    import logging

    import boto3

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Bucket()
    with patch.dict(os.environ, server.environment):
        server.start()
        boto3.client("s3").create_bucket(Bucket="bucket")
        yield server
        server.stop()


@pytest.fixture(scope="module")
def cluster(bucket, tmp_path_factory):
    """Each node has one CPU and a temporary folder of its own."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray would ask which cloud it runs on.
    environment = {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parent),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with patch.dict(os.environ, environment):
        from ray.cluster_utils import Cluster

        nodes = Cluster()
        nodes.dashboard = f"http://127.0.0.1:{(port := free_port())}"

        def add_worker(modules=(), **resources):
            """`modules` holds the names and sources of files that only this node imports."""
            folder = tmp_path_factory.mktemp("node")
            for name, source in dict(modules).items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(source)
            paths = f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"
            with patch.dict(os.environ, TMPDIR=str(folder), PYTHONPATH=paths):
                return nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", **resources)

        # Jobs go through the head's agent, whose usual port another test's private Ray may hold.
        ports = {"dashboard_port": port, "dashboard_agent_listen_port": free_port()}
        nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=True, **ports)
        nodes.add_worker, nodes.worker = add_worker, add_worker()
        yield nodes
        nodes.shutdown()
