"""Ends the blocks of an executor that will do no more work: their workers never came, have gone, or must go soon."""

import time
from datetime import UTC, datetime

from parsl_ephemeral_api import Reason

from . import diagnosis
from .jobs import CANCELLED, DRAINING, Ending, Job
from .losses import unexplained
from .options import Options
from .outbox import Outbox
from .parsl_internals import InterchangeLink

ROLL_CALL_SECONDS = 3


class Attendance:
    """Jobs are given by Parsl's block id."""

    def __init__(self, link: InterchangeLink | None, options: Options, outbox: Outbox) -> None:
        self._link, self._options, self._outbox = link, options, outbox
        self.connected: set[str] = set()
        """The blocks that have ever had a worker."""
        self._empty_pools: dict[str, int] = {}
        """How many managers each block has, while none of them has a worker."""
        self._deserted: set[str] = set()
        self._roll_called_at = 0.0

    def note_arrivals(self, jobs: dict[str, Job]) -> bool:
        """Return whether a block has connected since the last look."""
        if jobs.keys() <= self.connected:
            return False
        if self._link is None:  # Other executors do not say. Take a block that ended well as proof.
            good = (CANCELLED, Reason.COMPLETED)
            arrived = {key for key, job in jobs.items() if job.ending and job.ending.reason in good} - self.connected
        elif arrived := self._link.connected_blocks() - self.connected:
            for block_id, sizes in self._link.pool_sizes().items():
                self._empty_pools[block_id] = 0 if any(sizes) else len(sizes)
            arrived = {block_id for block_id in arrived if not self._empty_pools.get(block_id)}
        self.connected |= arrived
        return bool(arrived)

    def enforce(self, jobs: dict[str, Job]) -> None:
        if self._link:
            self._call_roll(self._link, jobs)
            for block_id, job in jobs.items():
                if job.ending is None:
                    self._enforce_deadlines(block_id, job)

    def _call_roll(self, link: InterchangeLink, jobs: dict[str, Job]) -> None:
        """Parsl would count a block whose workers have all gone as capacity, and leave tasks waiting for it."""
        if time.monotonic() - self._roll_called_at < ROLL_CALL_SECONDS:
            return
        self._roll_called_at = time.monotonic()
        working = {key: job for key, job in jobs.items() if key in self.connected and job.ending is None}
        present = link.pool_sizes() if working else {}
        deserted = {key for key, job in working.items() if key not in present or not job.instance_ids}
        for job in (working[key] for key in deserted & self._deserted):
            # With its nodes gone, the block is left to say why. EC2 can take minutes over that.
            job.end(Ending(DRAINING, "Its workers have stopped answering.") if job.instance_ids else unexplained(job))
        self._deserted = deserted

    def _enforce_deadlines(self, block_id: str, job: Job) -> None:
        if job.block is None or job.launched_at is None:
            return
        patience, ends_at = self._options.boot_timeout_seconds, job.block.status.walltime_ends_at
        if self._empty_pools.get(block_id, 0) >= len(job.instance_ids) > 0:
            self._time_out(job, diagnosis.NO_WORKER_FITS)
        elif block_id not in self.connected:
            if time.monotonic() - job.launched_at > patience and job.block.status.reason != Reason.READING_EXIT_CODE:
                self._time_out(job, diagnosis.boot_timeout(job, patience))
        elif ends_at and (ends_at - datetime.now(UTC)).total_seconds() < self._options.drain:
            job.end(Ending(DRAINING, "The block's walltime is near. It ends when its running tasks have."))

    def _time_out(self, job: Job, message: str) -> None:
        if self._outbox.time_out(job, message):
            job.end(Ending(Reason.BOOT_TIMEOUT, message))
