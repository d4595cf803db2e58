"""SeaweedFS as an S3 server that checks signatures."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import s3fs

import mmpre
from mmpre import storage
from tools.cluster_checks.common import Daemons, Local, compare_batches, compare_shards, listens, run, write

PORT, KEY, SECRET = 8333, "check", "dummy-secret"
VARIABLES = {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def check(local: Local, folder: Path, daemons: Daemons) -> Iterator[str]:
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    daemons.enter_context(mock.patch.dict(os.environ, VARIABLES))
    daemons.start(
        "weed",
        *("weed", "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", f"-filer.localSocket={folder}/filer.sock"),
        *("-s3", f"-s3.port={PORT}", f"-s3.config={folder}/users.json", f"-s3.localSocket={folder}/s3.sock"),
    )
    daemons.wait_for("the server", lambda: listens(PORT))
    s3fs.S3FileSystem().mkdir("check")
    for path in local.manifest.parent.iterdir():
        with storage.write_atomic(f"s3://check/clips/{path.name}") as file:
            file.write(path.read_bytes())
    manifest, version = "s3://check/clips/clips.csv", run("weed", "version").split()[2]
    batches = compare_batches(local.load(manifest=manifest, threads=16), local.load())
    yield f"SeaweedFS {version}, files named with dots and by bare ids: {batches}"

    write(local.words("cache", "s3://check/cache", manifest))
    yield f"a cache from the bucket to the bucket: {local.compare_cache('s3://check/cache')}"

    write(local.words("export", folder / "export"))
    write(local.words("export", "s3://check/export", manifest))
    shards = compare_shards("s3://check/export", folder / "export")
    yield f"an export: {shards}; {compare_batches(mmpre.read('s3://check/export', 4), local.load())}"

    s3fs.S3FileSystem.clear_instance_cache()
    with mock.patch.dict(os.environ, AWS_SECRET_ACCESS_KEY="wrong"):
        try:
            storage.read_bytes(manifest)
        except mmpre.StorageError as error:
            if "Check your credentials" in str(error):
                yield "a wrong secret is refused as such"
                return
    raise AssertionError("A wrong secret was not reported.")
