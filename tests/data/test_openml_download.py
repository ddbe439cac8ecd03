import hashlib
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from ray_jobs.main import main

ARFF = b"""@relation toy
@attribute mouse string
@attribute leak numeric
@attribute code {1,2}
@attribute dose numeric
@attribute class {a,b}
@data
m1,0,1,0.5,a
m2,1,2,?,b
"""
DESCRIPTION = """<oml:data_set_description xmlns:oml="http://openml.org/openml">
<oml:id>7</oml:id><oml:name>toy</oml:name><oml:version>1</oml:version>
<oml:description>A toy.</oml:description><oml:format>ARFF</oml:format>
<oml:upload_date>2014-04-06T23:19:24</oml:upload_date><oml:licence>Public</oml:licence>
<oml:url>http://127.0.0.1:{port}/data/download/7</oml:url>
<oml:parquet_url>https://127.0.0.1:{port}/datasets/0000/0007/dataset_7.pq</oml:parquet_url>
<oml:default_target_attribute>class</oml:default_target_attribute>
<oml:row_id_attribute>mouse</oml:row_id_attribute><oml:ignore_attribute>leak</oml:ignore_attribute>
<oml:md5_checksum>{md5}</oml:md5_checksum></oml:data_set_description>"""
ARFF_PATH, COPY_PATH = "/data/download/7", "/datasets/0000/0007/dataset_7.pq"
UNKNOWN = b"""<oml:error xmlns:oml="http://openml.org/openml">
<oml:code>111</oml:code><oml:message>Unknown dataset</oml:message></oml:error>"""
LISTED = [  # Name, rows, columns, classes and incomplete rows. The first four are in the suite.
    ("fits", 1000, 250, 2, 0),
    ("long", 10_001, 40, 2, 0),
    ("narrow", 2000, 29, 2, 0),
    ("few gaps", 2000, 40, 2, 99),
    ("outside", 2000, 40, 2, 0),
    ('gap"py', 2000, 30, 3, 100),
    ('gap"py', 2000, 30, 2, 100),
    ("regression", 2000, 40, 0, 500),
    ("uncounted",),
]


def listing(tables):
    names = ("Instances", "Features", "Classes", "InstancesWithMissingValues")
    entries = (
        f"<oml:dataset><oml:did>{number}</oml:did><oml:name>{name}</oml:name><oml:version>1</oml:version>"
        + "".join(
            f'<oml:quality name="NumberOf{n}">{c}.0</oml:quality>'
            for n, c in zip(names, counts, strict=False)
        )
        + "</oml:dataset>"
        for number, (name, *counts) in enumerate(tables, 1)
    )
    return f'<oml:data xmlns:oml="http://openml.org/openml">{"".join(entries)}</oml:data>'


def parquet_copy():
    columns = {"mouse": ["m1", "m2"], "leak": [0, 1], "code": [1, 2], "dose": [0.5, None]}
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns | {"class": pa.array(["a", "b"]).dictionary_encode()}), file)
    return file.getvalue().to_pybytes()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.send_response(200 if self.path in self.server.files else 404)
        self.end_headers()

    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.endswith("/9"):
            self.server.closing.wait()
            return
        description = DESCRIPTION.format(port=self.server.server_port, md5=self.server.md5)
        if "/data/list/" in self.path:
            tables = LISTED[:4] if "/tag/OpenML-CC18" in self.path else LISTED
            self.send_response(200)
            self.end_headers()
            self.wfile.write(listing(tables).encode())
            return
        body = ({"/api/v1/xml/data/7": description.encode()} | self.server.files).get(self.path)
        self.send_response(200 if body else 412)
        self.end_headers()
        self.wfile.write(body or UNKNOWN)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.closing = [], threading.Event()
        server.files, server.md5 = {ARFF_PATH: ARFF, COPY_PATH: parquet_copy()}, hashlib.md5(ARFF).hexdigest()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("LSAM_OPENML_SERVER", f"http://127.0.0.1:{server.server_port}/api/v1/xml")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        yield server
        server.closing.set()
        server.shutdown()


def test_a_table_is_downloaded_once_and_again_if_its_cache_is_cut_short(server, tmp_path):
    data = load_dataset(Source("openml:7"))
    assert (data.name, data.target.tolist()) == ("toy", ["a", "b"])
    assert data.features.read().to_pydict() == {"code": ["1", "2"], "dose": [0.5, None]}
    assert [path.name for path in tmp_path.iterdir()] == [".cache"]
    assert server.requests == ["/api/v1/xml/data/7", ARFF_PATH]

    server.requests.clear()
    assert load_dataset(Source("openml:7", groups="mouse")).groups.tolist() == [0, 1]
    assert not server.requests

    (cached,) = tmp_path.rglob("*.parquet")
    cached.write_bytes(cached.read_bytes()[:-30])
    assert load_dataset(Source("openml:7")).digest == data.digest


@pytest.mark.parametrize("fault", ["absent", "wrong checksum", "malformed"])
def test_the_parquet_copy_stands_in_for_an_arff_file_that_cannot_be_used(server, fault):
    server.files[ARFF_PATH] = None if fault == "absent" else ARFF + b"m3,1\n"
    if fault == "malformed":
        server.md5 = hashlib.md5(server.files[ARFF_PATH]).hexdigest()
    data = load_dataset(Source("openml:7"))
    assert (data.name, data.target.tolist()) == ("toy", ["a", "b"])
    assert data.features.read().to_pydict() == {"code": [1, 2], "dose": [0.5, None]}


def test_a_table_with_neither_file_gets_one_line_and_is_not_cached(server, tmp_path):
    server.files.clear()
    with pytest.raises(InputError, match=r"^openml:7 could not be fetched .*file\.$"):
        load_dataset(Source("openml:7"))
    assert not list(tmp_path.rglob("*.parquet"))


def test_an_unknown_id_gets_one_line(server):
    with pytest.raises(InputError, match=r"^openml:8 .*Unknown dataset.*file\.$"):
        load_dataset(Source("openml:8"))


def test_a_silent_server_is_not_a_hang(server, monkeypatch):
    monkeypatch.setenv("LSAM_OPENML_TIMEOUT", "0.3")
    with pytest.raises(InputError, match="did not arrive"):
        load_dataset(Source("openml:9"))


def test_the_papers_rule_gives_the_datasets_of_a_study_file(server, capsys):
    assert main(["tables"]) == 0
    assert tomllib.loads(capsys.readouterr().out)["datasets"] == [
        {"path": "openml:1", "name": "fits"},
        {"path": "openml:6", "name": 'gap"py'},
    ]
