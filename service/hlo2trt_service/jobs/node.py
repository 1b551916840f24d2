"""The part of a process that builds: its warm builder, its running attempts and their leases."""

import threading
import time
from collections.abc import Collection
from contextlib import ExitStack

from hlo2trt.status import NodeState
from hlo2trt_service import logs
from hlo2trt_service.builder.builder import Builder
from hlo2trt_service.jobs.attempt import Attempt
from hlo2trt_service.jobs.nodes import Lane, Presence, lanes_of
from hlo2trt_service.jobs.routine import Routine
from hlo2trt_service.jobs.system import Jobs

HEARTBEAT_SECONDS = 0.5
"""Also how soon a build dies when it is cancelled through another process."""


class Node:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._id = jobs.folder.node_id
        self._attempts: set[Attempt] = set()
        self._busy = 0
        self._changed = threading.Condition()
        self._draining = False
        self._announced: tuple[float, NodeState] | None = None
        with ExitStack() as stack:
            self._builder = Builder(jobs.settings)
            stack.callback(self._builder.close)
            self.lanes = lanes_of(self._builder.offer)
            jobs.leases.recover_node(self._id)
            self._announce()
            stack.callback(jobs.nodes.withdraw, self._id)
            stack.callback(Routine("heartbeat", self._beat, HEARTBEAT_SECONDS).stop)
            stack.callback(Routine("builder", self._builder.revive, 1).stop)
            self._stack = stack.pop_all()

    @property
    def state(self) -> NodeState:
        return "draining" if self._draining else "ready" if self._builder.alive else "broken"

    def poll_queue(self) -> None:
        """Starts workers that take builds straight from the table, as there is no broker."""

        def work_while_any_waits() -> None:
            while self.work(self.lanes):
                pass

        for _ in range(self._jobs.settings.workers):
            worker = Routine("worker", work_while_any_waits, 1)
            self._stack.callback(worker.stop)
            self._stack.enter_context(self._jobs.signals.listen(worker.wake, "queued"))

    def work(self, lanes: Collection[Lane]) -> bool:
        """Runs the next build of those lanes. False if none was started."""
        with self._changed:
            if self.state != "ready":
                return False
            self._busy += 1
        try:
            if job := self._jobs.leases.claim(self._id, lanes):
                self._run(Attempt(self._jobs, self._builder, job))
            return job is not None
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify_all()

    def drain(self) -> None:
        """Takes no more builds, waits for those running, and hands back any that take too long."""
        with self._changed:
            self._draining = True
            if not self._changed.wait_for(
                lambda: not self._busy, self._jobs.settings.drain_seconds
            ):
                self.interrupt()
                self._changed.wait_for(lambda: not self._busy, 2)

    def interrupt(self) -> None:
        for attempt in list(self._attempts):
            attempt.stop()

    def close(self) -> None:
        self._stack.close()

    def _run(self, attempt: Attempt) -> None:
        self._attempts.add(attempt)
        try:
            with (
                logs.bound(logs.build_id, attempt.job.id),
                self._jobs.signals.listen(attempt.stop, "stopped", attempt.job.id),
            ):
                attempt.run()
        finally:
            self._attempts.remove(attempt)

    def _beat(self) -> None:
        if attempts := list(self._attempts):
            standing = self._jobs.leases.renew([attempt.job.lease for attempt in attempts])
            for attempt in attempts:
                if attempt.job.lease not in standing:
                    attempt.stop()
        self._announce()

    def _announce(self) -> None:
        now, state, settings = time.monotonic(), self.state, self._jobs.settings
        if self._announced and self._announced[0] > now and self._announced[1] == state:
            return
        self._jobs.nodes.announce(Presence(self._id, state, settings.workers, self._builder.offer))
        self._announced = now + settings.lease_seconds / 6, state
