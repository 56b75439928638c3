"""A worker's own folder under `state_dir`: NAME/worker-N, the first that no running worker has locked."""

import fcntl
import itertools
import secrets
import shutil
from pathlib import Path

from streamfold.errors import SettingError


class StateFolder:
    def __init__(self, state_dir: str, name: str) -> None:
        try:
            self._claim(Path(state_dir).expanduser().absolute() / name)
        except OSError as error:
            raise SettingError(
                f"Cannot keep state in {state_dir}: {error.strerror}. Choose another state_dir."
            ) from None

    def for_run(self, run: str) -> Path:
        """Where the tables of `run` go. Those of any run from before a reset are deleted."""
        for path in self.path.glob("run-*"):
            if path.name != f"run-{run}":
                shutil.rmtree(path)
        return self.path / f"run-{run}"

    def _claim(self, parent: Path) -> None:
        for number in itertools.count():
            self.path = parent / f"worker-{number}"
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # It stays open, and so locked, for as long as the process lives.
            self._lock = (self.path / "member").open("a+")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._lock.close()
        self._lock.seek(0)
        #: Its id in the consumer group. A restart that finds this folder takes its partitions back with no rebalance.
        self.member = self._lock.read()
        if not self.member:
            self.member = f"{self.path.name}-{secrets.token_hex(4)}"
            self._lock.write(self.member)
            self._lock.flush()
