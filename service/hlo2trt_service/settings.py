"""Every setting. Each is read from `HLO2TRT_<NAME>`; command-line flags override them."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hlo2trt.errors import Cause, InvalidOptionsError
from hlo2trt.runner.plugins import libraries_in
from hlo2trt_plan.limits import Limits

GiB = 2**30
LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["json", "text"]

_SCHEMES = {
    "database_url": ("postgresql://", "postgres://", "postgresql+psycopg://"),
    "broker_url": ("redis://", "rediss://"),
    "storage_url": ("s3://",),
}


def _split(given: Any) -> Any:
    return given.replace(",", " ").split() if isinstance(given, str) else given


def _paths(given: Any) -> Any:
    return [*map(os.path.abspath, libraries_in(given))] if isinstance(given, str) else given


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="HLO2TRT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Path("hlo2trt-data")
    log_level: LogLevel = "info"
    log_format: LogFormat | None = None

    api_keys: Annotated[list[SecretStr], NoDecode, BeforeValidator(_split)] = []
    allow_unauthenticated: bool = False
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []

    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: str | None = None
    database_connections: int = Field(4, ge=2)

    workers: PositiveInt = 2
    max_queued: PositiveInt = 1000
    max_attempts: PositiveInt = 3
    lease_seconds: float = Field(15, ge=3)
    drain_seconds: float = Field(25, ge=0)
    io_timeout_seconds: float = Field(5, ge=1, le=600)
    max_outage_seconds: float = Field(600, ge=0)
    client_timeout_seconds: float = Field(30, ge=1, le=86400)

    plugin_libraries: Annotated[list[FilePath], NoDecode, BeforeValidator(_paths)] = []

    max_build_seconds: PositiveFloat = 3600
    max_build_memory_bytes: ByteSize = ByteSize(128 * GiB)
    max_upload_bytes: ByteSize = ByteSize(32 * GiB)
    max_uploads: PositiveInt = 32
    max_downloads: PositiveInt = 64
    max_samples: PositiveInt = 64
    max_decompressed_bytes: ByteSize = ByteSize(Limits.decompressed_bytes)
    max_nesting: PositiveInt = Limits.nesting
    max_ops: PositiveInt = Limits.ops
    max_folded_bytes: ByteSize = ByteSize(Limits.folded_bytes)
    max_sample_seconds: PositiveFloat = Limits.sample_seconds

    max_storage_bytes: ByteSize = ByteSize(100 * GiB)
    max_age_seconds: PositiveFloat = 30 * 24 * 3600
    eviction_grace_seconds: float = Field(900, ge=1)

    @model_validator(mode="after")
    def _shared_together(self) -> Self:
        if self.broker_url and not self.database_url:
            raise ValueError("HLO2TRT_BROKER_URL needs HLO2TRT_DATABASE_URL too")
        if self.database_url and not self.storage_url:
            raise ValueError("HLO2TRT_DATABASE_URL needs HLO2TRT_STORAGE_URL too")
        for name, schemes in _SCHEMES.items():
            url = getattr(self, name)
            text = url.get_secret_value() if isinstance(url, SecretStr) else url
            if text and not text.startswith(schemes):
                raise ValueError(f"HLO2TRT_{name.upper()} must start with {schemes[0]}")
        return self

    @property
    def reader_timeout_seconds(self) -> float:
        """A slow reader seems to have stopped until it has emptied much of its socket's buffer."""
        return 4 * self.client_timeout_seconds

    @property
    def limits(self) -> Limits:
        return Limits(
            decompressed_bytes=self.max_decompressed_bytes,
            nesting=self.max_nesting,
            ops=self.max_ops,
            folded_bytes=self.max_folded_bytes,
            sample_seconds=self.max_sample_seconds,
            memory_bytes=self.max_build_memory_bytes,
        )


def read_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise InvalidOptionsError.because(*map(_setting_at_fault, error.errors())) from None


def _setting_at_fault(error: Any) -> Cause:
    where = "".join(f"HLO2TRT_{name.upper()}: " for name in error["loc"][:1])
    return Cause(message=where + error["msg"].removeprefix("Value error, "))
