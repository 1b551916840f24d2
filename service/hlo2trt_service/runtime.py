"""A running process of the service: the job system, with the background work that drives it."""

from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Self

from hlo2trt_service.jobs.eviction import evict
from hlo2trt_service.jobs.node import Node
from hlo2trt_service.jobs.probes import Probes
from hlo2trt_service.jobs.recovery import ROUND_SECONDS, Recovery
from hlo2trt_service.jobs.routine import Routine
from hlo2trt_service.jobs.statistics import sample_gauges
from hlo2trt_service.jobs.system import Jobs, Role
from hlo2trt_service.sessions import Sessions
from hlo2trt_service.settings import Settings

if TYPE_CHECKING:
    from hlo2trt_service.jobs.farm import Broker


class Runtime:
    """With no broker, the API's process builds too. With one, only a worker's does."""

    def __init__(self, settings: Settings, role: Role) -> None:
        self.settings = settings
        self.draining = self.closing = False
        self.node: Node | None = None
        self.broker: Broker | None = None
        with ExitStack() as stack:
            self.jobs = jobs = Jobs(settings)
            stack.callback(jobs.close)
            self.sessions = Sessions(jobs)
            if role == "api" and settings.api_keys:
                stack.callback(Routine("sessions", self.sessions.refresh, 1).stop)
            tries = jobs.tries(role)
            if settings.broker_url:
                from hlo2trt_service.jobs import farm  # Needs the `farm` extra.

                self.broker = farm.Broker(jobs)
                tries["broker"] = self.broker.probe
            self.probes = Probes(tries, settings.io_timeout_seconds)
            stack.callback(self.probes.stop)
            if role == "worker" or not self.broker:
                self.node = Node(jobs, self.probes)
                stack.callback(self.node.close)
            if self.broker:
                dispatch = Routine("dispatch", self.broker.dispatch, 1)
                stack.callback(dispatch.stop)
                stack.enter_context(jobs.signals.listen(dispatch.wake, "queued"))
            elif self.node:
                self.node.poll_queue()
            for routine in (
                Routine("recovery", Recovery(jobs).round, ROUND_SECONDS),
                Routine("reserve", jobs.folder.tend_reserve, 1),
                Routine("roll call", jobs.nodes.forget_silent, 60),
                Routine("last work", jobs.nodes.note_last_work, 1),
                Routine("gauges", partial(sample_gauges, jobs), 5),
                Routine("counters", jobs.counters.fold, 10),
                Routine("eviction", partial(evict, jobs), min(settings.eviction_grace_seconds, 30)),
            ):
                stack.callback(routine.stop)
            self._stack = stack.pop_all()

    def drain(self) -> None:
        """Refuses new builds, waits for those running here, then answers everyone who waits."""
        self.draining = True
        if self.node:
            self.node.drain()
        self.closing = True
        self.jobs.signals.send("closing")

    def interrupt(self) -> None:
        """Cuts a drain short: running builds go back to the queue."""
        if self.node:
            self.node.interrupt()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
