"""Settings for Kafka: how to reach the cluster, which topic holds the tuples, and what the application is called."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from streamfold.errors import SettingError
from streamfold.settings import Settings, about, build, declared, in_environment, refuse_unknown

if TYPE_CHECKING:
    import ssl


class Connection(Settings, frozen=True, kw_only=True):
    broker: Annotated[str, about("Kafka's HOST:PORT, or several with commas.", common=True)] = "localhost:9092"
    security_protocol: Annotated[
        Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] | None,
        about(
            "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. By default SASL_SSL with a sasl_username, "
            "SSL with an ssl file, and otherwise PLAINTEXT."
        ),
    ] = None
    ssl_cafile: Annotated[str | None, about("PEM file of the authorities to trust. By default the system's.")] = None
    ssl_certfile: Annotated[str | None, about("PEM file of this client's certificate, for mutual TLS.")] = None
    ssl_keyfile: Annotated[str | None, about("PEM file of that certificate's key, if it is a separate file.")] = None
    ssl_password: Annotated[str | None, about("The password of that key.", secret=True)] = None
    ssl_password_file: Annotated[str | None, about("A file that holds that key's password.")] = None
    sasl_mechanism: Annotated[
        Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"], about("PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512.")
    ] = "PLAIN"
    sasl_username: Annotated[
        str | None, about("The SASL user. Its password comes from STREAMFOLD_SASL_PASSWORD or sasl_password_file.")
    ] = None
    sasl_password: Annotated[str | None, about("The SASL user's password.", secret=True)] = None
    sasl_password_file: Annotated[str | None, about("A file that holds the SASL user's password.")] = None
    replication: Annotated[
        int | None,
        about("The replicas that topics are made with and must have. By default 3, or one for each broker if fewer."),
    ] = None

    def __post_init__(self) -> None:
        if self.replication is not None and not 1 <= self.replication <= 16:
            raise SettingError(f"replication cannot be {self.replication}: give 1 to 16.")
        for server in self.servers:
            found = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::(\d{1,5}))?", server)
            if not found or not 0 < int(found[1] or 9092) < 65536:
                # Not echoed, since people paste addresses with a password in them.
                raise SettingError("broker must be HOST:PORT, or several with commas, with no scheme or user name.")
        has_password = self.sasl_password or self.sasl_password_file
        if "SASL" in self.protocol and not (self.sasl_username and has_password):
            raise SettingError(
                "SASL needs sasl_username, and a password in STREAMFOLD_SASL_PASSWORD or sasl_password_file."
            )
        if "SASL" not in self.protocol and (self.sasl_username or has_password):
            raise SettingError("A SASL user or password needs sasl_username and a security_protocol with SASL.")
        if "SSL" not in self.protocol and self._has_ssl_file:
            raise SettingError(f"security_protocol {self.protocol} is not encrypted, and cannot use the ssl files.")
        if self.ssl_keyfile and not self.ssl_certfile:
            raise SettingError("ssl_keyfile needs its certificate in ssl_certfile.")

    @property
    def servers(self) -> list[str]:
        return [server.strip() for server in self.broker.split(",")]

    @property
    def protocol(self) -> str:
        """A password travels unencrypted only if `security_protocol` says so."""
        implied = "SASL_SSL" if self.sasl_username else "SSL" if self._has_ssl_file else "PLAINTEXT"
        return self.security_protocol or implied

    def security(self) -> dict[str, Any]:
        """aiokafka's keyword arguments for the protocol and the credentials."""
        options: dict[str, Any] = {"security_protocol": self.protocol}
        if "SSL" in self.protocol:
            options["ssl_context"] = self._ssl_context()
        if "SASL" in self.protocol:
            options["sasl_mechanism"] = self.sasl_mechanism
            options["sasl_plain_username"] = self.sasl_username
            options["sasl_plain_password"] = _secret(self.sasl_password, self.sasl_password_file)
        return options

    def options(self) -> dict[str, Any]:
        """Keyword arguments for any of aiokafka's clients."""
        return {"bootstrap_servers": self.servers, "client_id": "streamfold", **self.security()}

    def __rich_repr__(self) -> Iterator[tuple[str, Any]]:  # pyright: ignore[reportIncompatibleMethodOverride]
        for setting in declared(type(self)):
            if (value := getattr(self, setting.name)) != setting.default:
                yield setting.name, "***" if setting.secret else value

    def __repr__(self) -> str:
        return f"Connection({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    @property
    def _has_ssl_file(self) -> bool:
        return bool(self.ssl_cafile or self.ssl_certfile or self.ssl_keyfile)

    def _ssl_context(self) -> "ssl.SSLContext":
        import ssl

        try:
            context = ssl.create_default_context(cafile=self.ssl_cafile)
        except OSError as error:
            raise SettingError(f"Cannot read the PEM certificates in ssl_cafile {self.ssl_cafile}: {error}") from None
        if self.ssl_certfile:
            # An empty password, since with none OpenSSL would ask for one on the terminal.
            password = _secret(self.ssl_password, self.ssl_password_file) or ""
            try:
                context.load_cert_chain(self.ssl_certfile, self.ssl_keyfile, password)
            except OSError as error:
                raise SettingError(
                    f"Cannot load the certificate {self.ssl_certfile} with its key: {error}. Both must be PEM files, "
                    "and an encrypted key needs STREAMFOLD_SSL_PASSWORD or ssl_password_file."
                ) from None
        return context


def connection_of(broker: str | Connection | None, keywords: Mapping[str, Any]) -> Connection:
    """For the Python clients: keywords win over a `Connection`, or else over the commands' environment variables."""
    refuse_unknown(keywords, Connection)
    if isinstance(broker, Connection):
        return build(Connection, {**msgspec.structs.asdict(broker), **keywords})
    return build(Connection, {**in_environment(Connection), **({"broker": broker} if broker else {}), **keywords})


class TopicSettings(Settings, frozen=True, kw_only=True):
    topic: Annotated[str, about("The Kafka topic that holds the tuples.", common=True)]

    def __post_init__(self) -> None:
        check_name("topic", self.topic, 249)


class NameSettings(Settings, frozen=True, kw_only=True):
    name: Annotated[
        str, about("The application's name: its consumer group, and the prefix of its own topics.", common=True)
    ]

    def __post_init__(self) -> None:
        check_name("name", self.name, 200)


def check_name(setting: str, value: str, longest: int) -> None:
    """Kafka's rule for topics, which also keeps a name from leading out of the folder that is named after it."""
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{longest}}}", value) or value in (".", ".."):
        raise SettingError(f"{setting} cannot be {value!r}: use up to {longest} letters, digits, '.', '_' and '-'.")


def _secret(value: str | None, path: str | None) -> str | None:
    if path is None:
        return value
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingError(f"Cannot read the password in {path}: {cause}.") from None
