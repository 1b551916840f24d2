"""Browser sessions.

A session is a token that an API key has signed, so every replica accepts it, also while the
database is away, until that key is withdrawn. The database holds only those that were ended early.
"""

import asyncio
import hashlib
import hmac
import re
import secrets
import time
from contextlib import suppress

import sqlalchemy as sql

from hlo2trt.errors import Error
from hlo2trt_service.database.tables import ended_sessions, installation
from hlo2trt_service.jobs.system import Jobs

SESSION_SECONDS = 12 * 3600
PATIENCE_SECONDS = 1
"""For the database to say whether a session has ended, before what it last said is taken."""
_SKEW_SECONDS = 3600
"""A replica whose clock is behind still takes a token that has expired on another."""

# The tokens of earlier releases have no nonce, and do not name their service.
_TOKEN = re.compile(r"(?P<expiry>[0-9]{1,12})\.(?:(?P<nonce>[0-9a-f]+)-)?[0-9a-f]{64}")


class Sessions:
    def __init__(self, jobs: Jobs) -> None:
        self._database = jobs.database
        self._keys = [key.get_secret_value() for key in jobs.settings.api_keys]
        with self._database.read() as connection:
            identity = connection.execute(sql.select(installation.c.id)).scalar_one()
        # A copy of a data folder has the same identity, but is another service.
        place = "" if jobs.settings.database_url else jobs.folder.path
        self.service_id = _digest(f"{identity} {place!r}")[:12]
        """The same on all replicas of one service, and on no other."""
        self._ended: set[str] = set()
        """It only grows, so that no older reply of the database brings a session back."""
        self.refresh()

    def known_key(self, given: str) -> str | None:
        """Digests are compared, so that not even a length leaks."""
        matches = [key for key in self._keys if hmac.compare_digest(_digest(given), _digest(key))]
        return matches[0] if matches else None

    def begin(self, key: str) -> str:
        return self._token(key, str(int(time.time()) + SESSION_SECONDS), secrets.token_hex(12))

    def is_ours(self, token: str) -> bool:
        """Whether this service gave it out, and it has not expired. It may have been ended."""
        if not (parts := _TOKEN.fullmatch(token)):
            return False
        signed = (self._token(key, parts["expiry"], parts["nonce"]) for key in self._keys)
        is_signed = any(hmac.compare_digest(token, each) for each in signed)
        return is_signed and int(parts["expiry"]) > time.time()

    async def has_ended(self, token: str, *, ask_database: bool) -> bool:
        digest = _digest(token)
        if ask_database and digest not in self._ended:
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(asyncio.to_thread(self.refresh, digest), PATIENCE_SECONDS)
        return digest in self._ended

    def end(self, token: str) -> None:
        """Raises while the database is away, since other replicas would never learn of it."""
        row = {"sha256": _digest(token), "expires_at": int(token.partition(".")[0])}
        expired = ended_sessions.c.expires_at < time.time() - _SKEW_SECONDS
        with self._database.write(durable=True) as connection:
            connection.execute(self._database.insert(ended_sessions).on_conflict_do_nothing(), row)
            connection.execute(ended_sessions.delete().where(expired))
        self._ended.add(_digest(token))

    def refresh(self, only: str | None = None) -> None:
        """Copies the digests of ended sessions, for when the database is away."""
        ended = sql.select(digest := ended_sessions.c.sha256)
        with self._database.read() as connection:
            self._ended.update(
                [*connection.scalars(ended.where(digest == only) if only else ended)]
            )

    def _token(self, key: str, expiry: str, nonce: str | None) -> str:
        said = f"{expiry} {nonce} {self.service_id}" if nonce else expiry
        signature = hmac.new(key.encode(), f"hlo2trt session {said}".encode(), "sha256").hexdigest()
        return f"{expiry}.{nonce}-{signature}" if nonce else f"{expiry}.{signature}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
