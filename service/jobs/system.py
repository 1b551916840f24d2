"""Opens the database and the store that the settings name, and joins the parts that use them."""

import sqlalchemy as sql

from service.data_folder import DataFolder
from service.database import Database
from service.jobs.cache import Cache
from service.jobs.intake import Intake
from service.jobs.leases import Leases
from service.jobs.nodes import Nodes
from service.jobs.records import Records
from service.jobs.results import Counters
from service.jobs.signals import Signals
from service.settings import Settings
from service.storage.catalogue import Blobs
from service.storage.store import FolderStore, Store


class Jobs:
    """Starts no thread and no process."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.folder = DataFolder(settings.data_dir)
        self.database = database = Database(
            settings.database_url.get_secret_value()
            if settings.database_url
            else sql.URL.create("sqlite", database=str(self.folder.path / "jobs.sqlite"))
        )
        database.migrate()
        self.blobs = blobs = Blobs(database, self._open_store())
        self.signals = signals = Signals()
        self.counters = counters = Counters(database)
        self.records = records = Records(database)
        self.nodes = nodes = Nodes(database, settings.lease_seconds)
        self.cache = cache = Cache(database, blobs)
        self.leases = Leases(settings, database, counters, signals)
        self.intake = Intake(settings, database, blobs, nodes, cache, records, counters, signals)

    def close(self) -> None:
        self.database.close()
        self.folder.close()

    def _open_store(self) -> Store:
        if not self.settings.storage_url:
            return FolderStore(self.folder.path / "blobs")
        from service.storage.s3 import S3Store  # Needs the `farm` extra.

        return S3Store(self.settings.storage_url)
