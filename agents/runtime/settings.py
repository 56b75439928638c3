"""Settings for a worker process."""

from typing import Annotated, Literal

from streamfold.errors import SettingError
from streamfold.settings import about
from streamfold.timers import TimerSettings, seconds


class WorkerSettings(TimerSettings, frozen=True, kw_only=True):
    state_dir: Annotated[
        str, about("Where the local copy of the tables is kept. Workers may share it.", common=True)
    ] = "./streamfold-state"
    archive_url: Annotated[
        str | None,
        about("A bucket, such as s3://bucket/flows, to which finished sections move out of Kafka.", common=True),
    ] = None
    web_port: Annotated[
        int | None,
        about("The port for the live page, health and metrics. By default the first free one from 6066.", common=True),
    ] = None
    web_bind: Annotated[str, about("The address that this port listens on. It has no authentication.")] = "127.0.0.1"
    web_hosts: Annotated[
        tuple[str, ...],
        about("Host names that the live page answers to, besides IP addresses and the machine's own; * for any."),
    ] = ()
    web_records: Annotated[
        bool | None, about("Whether the live page shows records: true or false. By default only on loopback.")
    ] = None
    threads: Annotated[
        int | None,
        about("Sections factored at once. By default one a core, up to 8."),
    ] = None
    compact_every: Annotated[str, about("The time between rounds of compaction and retention.")] = "30s"
    session_timeout: Annotated[
        str, about("How long a stopped or silent worker keeps its partitions before the others take them.")
    ] = "15s"
    stall_timeout: Annotated[str, about("How long a partition may make no progress before /live fails.")] = "5m"
    create_topics: Annotated[bool, about("Create the application's topics if they are missing.")] = True
    log_level: Annotated[Literal["debug", "info", "warning", "error"], about("debug, info, warning or error.")] = "info"
    log_format: Annotated[
        Literal["json", "text"] | None, about("json or text. By default text in a terminal, and otherwise json.")
    ] = None

    def __post_init__(self) -> None:
        if not 0 <= (self.web_port or 0) <= 65535:
            raise SettingError(f"web_port cannot be {self.web_port}: give 1 to 65535, or 0 for any free port.")
        if self.threads is not None and not 1 <= self.threads <= 256:
            raise SettingError(f"threads cannot be {self.threads}: give 1 to 256.")
        for name in ("flush_after", "quiet_after", "compact_every", "session_timeout", "stall_timeout"):
            seconds(getattr(self, name), name)
