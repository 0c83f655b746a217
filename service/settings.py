"""`medledger.toml`. A variable such as MEDLEDGER_ANCHORING__INTERVAL overrides its setting."""

import json
import re
import tomllib
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyNetwork,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict
from sqlalchemy import URL

from medledger.ledger.database import parse_url
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import COSIGNER, VerifierKey
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.service.folder import Folder
from medledger.standards.instants import DAY, MINUTE, SECOND, parse_span

BUILTIN = "local"
OFFLINE = "offline"
DEFAULT_DATABASE = "sqlite:///ledger.db"


def _span(value: Any) -> int:
    try:
        return parse_span(value)
    except InvalidError as error:
        raise ValueError(error.reason) from None


Span = Annotated[int, BeforeValidator(_span), Field(gt=0)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class AuthoritySettings(_Section):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    url: str = Field(pattern=rf"^({BUILTIN}|{OFFLINE}|https?://\S+)$")
    roots: str


class WitnessSettings(_Section):
    url: str = Field(pattern=r"^https?://\S+$")
    key: str

    @field_validator("key")
    @classmethod
    def _is_a_cosigners(cls, text: str) -> str:
        try:
            return str(VerifierKey.parse(text, COSIGNER))
        except ProofError as error:
            raise ValueError(str(error)) from None


class AnchoringSettings(_Section):
    interval: Span = 15 * MINUTE
    urgent: Span = MINUTE
    idle: Span = DAY
    deadline: Span = 10 * SECOND


class ExpirySettings(_Section):
    interval: Span = MINUTE


class ScrubSettings(_Section):
    interval: Span = 5 * MINUTE


class WebhookSettings(_Section):
    interval: Span = 5 * SECOND


class ServerSettings(_Section):
    tls_cert: str | None = None
    tls_key: str | None = None
    proxies: list[IPvAnyNetwork] = []
    drain: Span | None = None
    rate_limit: int = Field(default=20_000, gt=0)
    log_requests: bool = False

    @model_validator(mode="after")
    def _key_has_its_certificate(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MEDLEDGER_", env_nested_delimiter="__", frozen=True, validate_default=False
    )

    database: str = DEFAULT_DATABASE
    standby_database: str | None = None
    public_tiles: bool = False
    allow_plain_http: bool = False
    queue_limit: int = Field(default=50_000, gt=0)
    server: ServerSettings = ServerSettings()
    anchoring: AnchoringSettings = AnchoringSettings()
    expiry: ExpirySettings = ExpirySettings()
    scrub: ScrubSettings = ScrubSettings()
    webhooks: WebhookSettings = WebhookSettings()
    witnesses: list[WitnessSettings] = []
    authorities: list[AuthoritySettings] = Field(min_length=1)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({authority.name for authority in self.authorities}) < len(self.authorities):
            raise ValueError("two authorities have the same name")
        return self

    @model_validator(mode="after")
    def _standby_is_of_postgresql(self) -> Self:
        if (url := self.standby_database) and any(
            not one.startswith("postgres") for one in (url, self.database)
        ):
            raise ValueError("standby_database and database must both be PostgreSQL")
        return self

    def require_database(self, wanted: str | None) -> None:
        if wanted not in (None, self.database):
            raise InvalidError("names another database, and would win", field="MEDLEDGER_DATABASE")

    def database_url(self, folder: Folder) -> URL:
        """A SQLite file is found from the data folder, so that the folder can be moved."""
        url = parse_url(self.database)
        if url.get_backend_name() == "sqlite":
            return url.set(database=str(folder.path.absolute() / str(url.database)))
        return url


def with_database(data: bytes, database: str) -> bytes:
    """A settings file that names another database, and no standby, with its comments kept."""
    rest = re.sub(r"(?m)^[ \t]*(standby_)?database[ \t]*=.*\n?", "", data.decode("utf-8-sig"))
    return f"database = {json.dumps(database, ensure_ascii=False)}\n{rest}".encode()


def load_settings(folder: Folder) -> Settings:
    if not folder.settings.is_file():
        raise NotFoundError(
            f"there is no ledger in {folder.path}: name one with --data or --url, or make one with"
            " `medledger init`"
        )
    return parse_settings(folder.settings.read_bytes(), str(folder.settings))


def parse_settings(data: bytes, source: str) -> Settings:
    try:
        return Settings(**tomllib.loads(data.decode("utf-8-sig")))
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"])) or "settings"
        raise InvalidError(f"{name}: {fault['msg']}", field=source) from None
    except ValueError as error:
        raise InvalidError(str(error), field=source) from None
