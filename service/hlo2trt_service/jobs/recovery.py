"""Takes builds back from workers that have gone silent."""

from hlo2trt_service.jobs.system import Jobs

ROUND_SECONDS = 1


class Recovery:
    """Only a silence that this process has witnessed counts.

    While the database was away or the machine asleep, no worker could renew its lease. So after a
    gap in its own rounds, it gives them all a whole lease's time again.
    """

    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._watching_since = self._last_round = 0.0

    def round(self) -> None:
        jobs, lease_seconds = self._jobs, self._jobs.settings.lease_seconds
        now = jobs.database.probe()
        if not 0 <= now - self._last_round <= max(lease_seconds / 3, 2.5 * ROUND_SECONDS):
            self._watching_since = now
        jobs.leases.recover_abandoned()
        if now - self._watching_since >= lease_seconds:
            jobs.leases.recover_expired(as_of=now)
        self._last_round = now
