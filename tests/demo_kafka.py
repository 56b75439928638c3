"""`make demo-kafka`: the demo's stream through a real broker and a worker, watched as it goes and then pulled."""

import argparse
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from streamfold.app.local.demo_stream import SETTINGS, TUPLES, demo_stream
from streamfold.app.options import flag
from streamfold.client import Producer
from tests.broker import Broker, missing

STREAMFOLD = [sys.executable, "-m", "streamfold.app"]


def show(address, folder, out, tuples):
    application = ["--broker", address, "--name", "demo"]
    settings = [word for name, value in SETTINGS.items() for word in (flag(name), value)]
    quick = ["--flush-after", "5s", "--state-dir", folder / "state", "--log-level", "warning", "--log-format", "text"]
    subprocess.run(announced("topics", *application, "--topic", "machines", "--partitions", 1), check=True)
    with ExitStack() as stack:
        worker = stack.enter_context(started("worker", *application, "--topic", "machines", *settings, *quick))
        events = ["--from", "earliest", "--count", tuples // int(SETTINGS["slide"])]
        watch = stack.enter_context(started("watch", *application, *events))
        print(f"\nSending {tuples:,} tuples with streamfold.client.Producer.", flush=True)
        with Producer("machines", address) as producer:
            producer.send(demo_stream(tuples))
        while watch.poll() is None:
            if worker.poll() is not None:
                sys.exit("The worker has failed.")
            with suppress(subprocess.TimeoutExpired):
                watch.wait(0.5)
        subprocess.run(announced("pull", *application, "--out", out, "--overwrite", "--wait", 120), check=True)
    subprocess.run(announced("info", out), check=True)


def announced(*arguments):
    words = list(map(str, arguments))
    print(f"\n$ streamfold {' '.join(words)}", flush=True)
    return [*STREAMFOLD, *words]


@contextmanager
def started(*arguments):
    with subprocess.Popen(announced(*arguments)) as process:
        try:
            yield process
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="streamfold-demo/kafka")
    parser.add_argument("--tuples", type=int, default=TUPLES)
    chosen = parser.parse_args()
    if problem := missing():
        sys.exit(problem)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Apache Kafka on loopback.", flush=True)
    try:
        with tempfile.TemporaryDirectory(prefix="kafka-") as folder, Broker(folder) as broker:
            show(broker.address, Path(folder), chosen.out, chosen.tuples)
    except (KeyboardInterrupt, subprocess.CalledProcessError):
        sys.exit("The demo was cut short.")


if __name__ == "__main__":
    main()
