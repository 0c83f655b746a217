"""`medledger.toml`. A variable such as MEDLEDGER_ANCHORING__INTERVAL overrides its setting."""

import tomllib
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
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


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="MEDLEDGER_", env_nested_delimiter="__", frozen=True, validate_default=False
    )

    database: str = DEFAULT_DATABASE
    public_tiles: bool = False
    queue_limit: int = Field(default=50_000, gt=0)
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

    def database_url(self, folder: Folder) -> URL:
        """A SQLite file is found from the data folder, so that the folder can be moved."""
        url = parse_url(self.database)
        if url.get_backend_name() == "sqlite":
            return url.set(database=str(folder.path.absolute() / str(url.database)))
        return url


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
