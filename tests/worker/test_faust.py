"""What a user of Faust finds: tables to read, and a topic for an agent of their own."""

import re
import subprocess
import sys

from tests.support import ROOT
from tests.worker.support import block, tuples, until


def test_tables_are_read_only_mappings_of_factors_and_densities(application):
    app, sent = application(2), [tuples(2000, seed) for seed in range(2)]
    worker = app.start(["log tables"], compact_every="1h")
    app.send((number, block(values)) for number, values in enumerate(sent))

    def whole():
        return [
            each for each in worker.events("Tables") if len(each["sections"]) == 2 and sum(each["densities"]) == 4000
        ]

    shown = until(whole, "both sections, and all tuples in the cells")[0]
    assert shown["lengths"] == [2, len(shown["densities"])] and min(shown["densities"]) > 0
    assert shown["absent"] == [None] * 6
    for number, (key, mean) in enumerate(sorted(shown["sections"])):
        assert key == [number, 0, 0]
        (stored,) = (writer := app.writer(number)).stored(writer.entries)
        C, Z = stored.read_factors().factors()
        assert Z.shape[0] == 2000 and mean == (Z @ C).mean(axis=0).tolist()


def test_the_manuals_own_faust_agent_gets_each_update_once(application, tmp_path):
    app = application()
    app.send([block(tuples(2000))])
    app.start()
    until(lambda: app.arrived() == 2000, "the updates")
    repeat = app.read(app.topics.clusters)[0]
    app.put(app.topics.clusters, [repeat])
    app.send([block(tuples(1000, 1))])
    (script,) = re.findall(r"(?ms)^```py\n(import faust.*?)^```", (ROOT / "docs" / "subscribing.md").read_text())
    script = script.replace("localhost:9092", app.connection.broker).replace('"net"', repr(app.name))
    (tmp_path / "alerts.py").write_text(script.replace('"alerts"', repr(f"{app.name}-alerts")))
    command, log = [sys.executable, "-u", "-m", "faust", "-A", "alerts", "worker", "--without-web"], tmp_path / "out"
    with log.open("w") as out, subprocess.Popen(command, cwd=tmp_path, stdout=out, stderr=out) as process:
        try:
            until(lambda: process.poll() is not None or "Update 2" in log.read_text(), "the agent's third update")
        finally:
            process.kill()
    printed = [(int(seq), ids) for seq, ids in re.findall(r"Update (\d+) has the clusters (\[.*\])", log.read_text())]
    assert printed == [(each["seq"], str([cluster["id"] for cluster in each["clusters"]])) for each in app.updates()]
