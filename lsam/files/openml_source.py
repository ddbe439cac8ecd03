"""Tables from OpenML, downloaded once by its client and then kept as Parquet.

The client has no timeout, makes folders in the home directory when imported, and has a cache that
processes cannot share. So it runs in a child process, with a scratch folder for both.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lsam import storage
from lsam.errors import InputError, one_line
from lsam.files.formats import read_file

logger = logging.getLogger(__name__)

SERVER = "https://www.openml.org/api/v1/xml"
TIMEOUT_SECONDS = 300


def read_openml(key: str) -> tuple[str, pa.Table, str, list[str]]:
    """A table's name, its rows, its default target, and the columns that OpenML says are no features."""
    if not key.isdecimal():
        raise InputError(f"openml:{key} is not an OpenML id; give its number, as in openml:44.")
    server = _server()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "lsam" / "openml" / f"{int(key)}-{storage.digest(server)}.parquet"
    if not path.exists():
        _download(key, server, path)
    try:
        table = pq.read_table(path, page_checksum_verification=True)
    except (pa.ArrowException, OSError):
        logger.warning(f"{path} is damaged; downloading openml:{key} again.")
        _download(key, server, path)
        table = pq.read_table(path)
    about = json.loads(table.schema.metadata[b"openml"])
    return about["name"], table.replace_schema_metadata(), about["target"], about["ignored"]


def list_openml(tag: str = "") -> list[dict[str, Any]]:
    """The id (`did`), name and counts of each active table, or of those with a tag."""
    return json.loads(_ask("OpenML's list of tables", "check the network", "list", _server(), tag))


def _server() -> str:
    server = os.environ.get("LSAM_OPENML_SERVER", SERVER).rstrip("/")
    return server if "/api/" in server else f"{server}/api/v1/xml"


def _download(key: str, server: str, path: Path) -> None:
    remedy = "check the id and the network, or give the table as a file"
    _ask(f"openml:{key}", remedy, "fetch", server, key, str(path))


def _ask(what: str, remedy: str, request: str, server: str, *args: str) -> str:
    """Run a request in a child, and return what it prints."""
    timeout = float(os.environ.get("LSAM_OPENML_TIMEOUT", TIMEOUT_SECONDS))
    with tempfile.TemporaryDirectory() as scratch:
        try:
            child = subprocess.run(
                [sys.executable, "-m", __name__, request, server, *args],
                env=os.environ | {"XDG_CONFIG_HOME": scratch, "OPENML_CACHE_DIR": scratch},
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise InputError(
                f"{what} did not arrive from {server} in {timeout:g} s; "
                f"raise LSAM_OPENML_TIMEOUT, or {remedy}."
            ) from None
    if child.returncode:
        cause = (child.stderr.strip() or "the client stopped").splitlines()[-1]
        raise InputError(f"{what} could not be fetched from {server} ({cause}); {remedy}.")
    return child.stdout


def _answer(request: str, server: str, *args: str) -> None:
    import openml

    openml.config.server = server
    openml.config.set_retry_policy("human", n_retries=2)
    if request == "list":
        found = openml.datasets.list_datasets(tag=args[0] or None, output_format="dataframe")
        print(found.to_json(orient="records"))
    else:
        _keep(*_fetch(int(args[0])), args[1])


def _fetch(number: int) -> tuple[Any, pa.Table]:
    """A table's description and rows: from its ARFF file, or else from its Parquet copy.

    The client prefers the copy, but fetches it over plain HTTP, with no checksum, and waits five minutes
    where that port is filtered. The copy's types may also differ from those that the ARFF file declares.
    """
    import openml

    os.environ["OPENML_SKIP_PARQUET"] = "true"
    try:
        dataset = openml.datasets.get_dataset(number, download_data=True)
        return dataset, read_file(str(dataset.data_file))
    except (openml.exceptions.PyOpenMLError, InputError):
        os.environ["OPENML_SKIP_PARQUET"] = "false"
        dataset = openml.datasets.get_dataset(number, download_data=True)
        return dataset, read_file(str(dataset.parquet_file or dataset.data_file))


def _keep(dataset: Any, table: pa.Table, path: str) -> None:
    about = {
        "name": dataset.name,
        "target": dataset.default_target_attribute or "target",
        "ignored": [*(dataset.ignore_attribute or []), *filter(None, [dataset.row_id_attribute])],
    }
    table = table.replace_schema_metadata({"openml": json.dumps(about)})
    with storage.atomic(Path(path)) as new:
        pq.write_table(table, new, write_page_checksum=True)


if __name__ == "__main__":
    try:
        _answer(*sys.argv[1:])
    except Exception as error:  # The client raises many kinds; the parent reports this line.
        sys.exit(f"{type(error).__name__}: {one_line(error)}")
