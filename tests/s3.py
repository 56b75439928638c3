"""A real S3 server for the tests: SeaweedFS, in one process, on loopback."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import time
from datetime import timedelta
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.broker import free_ports
from tests.support import ROOT

ACCESS_KEY, SECRET_KEY, BUCKET = "test-access-key", "test-secret-key", "archives"
_SERVICES = ("master", "volume", "filer", "s3")


def program():
    """`weed`, on the PATH or where .ci/run puts it; None if it is in neither."""
    return shutil.which("weed") or shutil.which("weed", path=ROOT / ".seaweedfs" / "bin")


class S3Server:
    """Use it in a `with` block, and give clients its `environment`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.log = self.folder / "s3.log"
        self.process = None
        flags = [f"-{service}.port{kind}" for service in _SERVICES for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, free_ports(len(flags)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['-s3.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identities = [{"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))

    def url(self):
        """A place in the bucket that no other test has."""
        return f"s3://{BUCKET}/{secrets.token_hex(4)}"

    def objects(self, url=f"s3://{BUCKET}"):
        """An obstore client of what lies under `url`."""
        return S3Store.from_url(
            url,
            endpoint=self.endpoint,
            region="us-east-1",
            access_key_id=ACCESS_KEY,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True, "timeout": timedelta(seconds=2)},
            retry_config={"max_retries": 0},
        )

    def start(self):
        """Returns once an object can be stored, some 15 s later. After a stop it has the same ports and data."""
        command = [program(), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1"]
        command += ["-dir=data", "-s3.config=s3.json", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024"]
        command += ["-volume.max=100", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0", "-s3.port.iceberg=0"]
        command += [f"{flag}={port}" for flag, port in self._ports.items()]
        environment = {"PATH": os.environ["PATH"], "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        deadline = time.monotonic() + 180
        while not self._serves():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.1)

    def stop(self):
        """An outage. All that the server has acknowledged is there at the next start."""
        if self.process:
            self.process.send_signal(signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder / "data")

    def _serves(self):
        try:
            # The first upload makes the bucket. Conditional writes are the last thing to work.
            for name in (f"ready/{secrets.token_hex(4)}" for _ in range(3)):
                self.objects().put(name, b"yes", mode="create")
            return True
        except (BaseError, OSError):
            return False
