"""Acts on an executor for what happens to its blocks, which Parsl itself never does.

It stops dispatch to blocks that are ending, releases the tasks of lost nodes, and ends a run that
cannot work. It serves stock executors and EphemeralExecutor alike.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

from parsl.executors import HighThroughputExecutor
from parsl.executors.status_handling import BlockProviderExecutor
from parsl.jobs.states import JobStatus

from parsl_ephemeral_api import CapacityType, Phase, Reason

from . import diagnosis, parsl_internals
from .attendance import Attendance
from .errors import BlocksFailed
from .jobs import DRAINING, Job
from .losses import Losses
from .options import Options
from .outbox import Outbox
from .parsl_internals import InterchangeLink
from .roster import Roster

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
DELETE_RETRY_SECONDS = 3
OPERATOR_PATIENCE_SECONDS = 15
# The interchange counts a task as finished a moment before the executor has its result.
RESULT_PATIENCE_SECONDS = 0.5


class Steward:
    """One executor's run, from its start to its shutdown."""

    def __init__(
        self,
        executor: BlockProviderExecutor,
        options: Options,
        roster: Roster,
        outbox: Outbox,
        replace: Callable[[int], None] | None,
    ) -> None:
        self.executor, self._options, self._roster, self._outbox = executor, options, roster, outbox
        self._link = InterchangeLink(executor) if isinstance(executor, HighThroughputExecutor) else None
        self._kernel = parsl_internals.loaded_kernel()
        self.knows_reasons = replace is not None
        self._owed: deque[int] = deque()
        never_scales = self._kernel and self._kernel.config.strategy in (None, "none")
        self._replace = replace or (self._owed.append if never_scales else None)
        self._streak = diagnosis.FailureStreak()
        self._seen: set[str] = set()
        self._open: dict[str, Job] = {}
        """By Parsl's block id, the jobs that may still have nodes or tasks."""
        self._attendance = Attendance(self._link, options, outbox)
        self._judged: set[str] = set()
        self._losses = Losses()
        self._delete_again_at = 0.0
        self._announced: set[str] = set()
        self._fatal: str | None = None
        self._busy_at: float | None = None
        self._error_handler, executor.block_error_handler = executor.block_error_handler, self._handle_errors
        self.done = threading.Event()
        if self._link and not executor.workers_per_node:
            self.end_run(diagnosis.NO_WORKER_FITS)
        threading.Thread(target=self._run, name="parsl-ephemeral-steward", daemon=True).start()

    def end_run(self, cause: str) -> None:
        """Fail the tasks that wait, since no block will ever take them."""
        self._fatal = self._fatal or cause
        self._roster.changed.set()

    @property
    def may_end_run(self) -> bool:
        """Whether a block that was launched now might be wasted."""
        unjudged = (job for block_id, job in self._open.copy().items() if block_id not in self._judged)
        return bool(self._fatal) or any(job.ending and not job.cancelling for job in unjudged)

    def _handle_errors(self, executor: BlockProviderExecutor, statuses: dict[str, JobStatus]) -> None:
        """Called on the thread of Parsl's poller, the only one from which a stock executor may be scaled."""
        while self._owed and not executor.bad_state_is_set:
            executor.scale_out_facade(self._owed.popleft())
        # Parsl's handler would fail the running tasks of blocks that are draining at the cap.
        if not any((each.message or "").startswith(Reason.BUDGET_EXCEEDED) for each in statuses.values()):
            self._error_handler(executor, statuses)

    def _run(self) -> None:
        while not self.done.is_set():
            self._roster.changed.clear()
            try:
                self._tend()
            except Exception:
                log.exception("Tending the blocks failed, and will be tried again")
            self._roster.changed.wait(TICK_SECONDS)
            time.sleep(0.005)  # Take a burst of changes in one turn.

    def _tend(self) -> None:
        self._take_up_new_jobs()
        if self._run_is_over():
            left = [job for job in self._open.values() if job.needs_deleting and not job.spared]
            if self._outbox.delete(left) and self._shut_down():
                self.done.set()
            return
        self._warn_once()
        if self._attendance.note_arrivals(self._open):
            self._streak.note_success()
        self._attendance.enforce(self._open)
        ended = {block_id: job for block_id, job in self._open.items() if job.ending}
        if self._link and ended:
            self._link.hold(set(ended))
        if broke := [job for job in ended.values() if job.ending and job.ending.reason == Reason.BUDGET_EXCEEDED]:
            self._drain_at_cap(broke)
            return
        self._judge(ended)
        if self._link and not self._fatal:
            if losses := self._losses.new(self._open):
                self._link.release(losses)
            self._cancel_drained(self._link, ended)
        for block_id in (block_id for block_id, job in ended.items() if job.released):
            if not self._link or self._losses.all_reported(block_id):
                del self._open[block_id]

    def _drain_at_cap(self, broke: list[Job]) -> None:
        """The money is gone, but the tasks that are running may still finish."""
        if self._busy_at is None or (self._link and self._link.busy_blocks()):
            self._busy_at = time.monotonic()
        cut_off = any(not job.instance_ids and job.launched_at for job in broke)
        if cut_off or time.monotonic() - self._busy_at > RESULT_PATIENCE_SECONDS:
            self.end_run(diagnosis.ended_by(broke[0]))

    def _take_up_new_jobs(self) -> None:
        jobs = self.executor.blocks_to_job_id
        if len(jobs) != len(self._seen):
            new = {
                block_id: self._roster.jobs[name]
                for block_id, name in jobs.copy().items()
                if block_id not in self._seen
            }
            self._open |= new
            self._seen |= new.keys()

    def _shut_down(self) -> bool:
        return self._link.shut_down if self._link else bool(self._kernel and self._kernel.cleanup_called)

    def _run_is_over(self) -> bool:
        if self._shut_down():
            return True
        if self._link and not self._link.alive:
            self.end_run(
                "The interchange has ended, after Ctrl-C or a crash. See interchange.log in the run directory."
            )
        if self.executor.bad_state_is_set:
            # A task can be let in just as the bad state is set.
            parsl_internals.fail_all_tasks(self.executor, self.executor.executor_exception)
        elif self._fatal:
            if self.executor.tasks:
                log.error("%s", self._fatal)
            parsl_internals.fail_all_tasks(self.executor, BlocksFailed(self._fatal))
        return bool(self.executor.bad_state_is_set)

    def _say(self, topic: str, message: str) -> None:
        if topic not in self._announced:
            self._announced.add(topic)
            log.warning("%s", message)

    def _warn_once(self) -> None:
        kernel = parsl_internals.loaded_kernel()
        spot = self._options.market != CapacityType.ON_DEMAND
        if spot and kernel and not kernel.config.retries and not kernel.config.retry_handler:
            self._say(
                "retries",
                "Spot is in use with no retries, so a reclaim will fail the tasks on its nodes. "
                "Set retries, or retry_handler=parsl_ephemeral.retry_reclaims, on the Parsl Config.",
            )
        silent = [job for job in self._open.values() if job.block and job.block.status.phase is None and not job.ending]
        if silent and time.monotonic() - silent[0].submitted_at > OPERATOR_PATIENCE_SECONDS:
            self._say(
                "operator",
                f"No operator has taken up block {silent[0].name}. It will launch once one does; "
                "ask an admin whether parsl-ephemeral-operator is running.",
            )

    def _judge(self, ended: dict[str, Job]) -> None:
        fresh = sorted((key for key in ended if key not in self._judged), key=lambda key: ended[key].ended_at)
        at_work = any(
            job.ending is None and job.block and job.block.status.phase == Phase.RUNNING for job in self._open.values()
        )
        for block_id in fresh:
            if cause := self._streak.note_end(ended[block_id], block_id in self._attendance.connected, at_work):
                self.end_run(cause)
        self._judged.update(fresh)
        if self._replace and not self._fatal and (wanted := sum(not ended[block_id].cancelling for block_id in fresh)):
            self._replace(wanted)

    def _cancel_drained(self, link: InterchangeLink, ended: dict[str, Job]) -> None:
        draining = {
            block_id: job
            for block_id, job in ended.items()
            if job.ending and job.ending.reason == DRAINING and job.needs_deleting
        }
        if draining and time.monotonic() >= self._delete_again_at:
            busy = link.busy_blocks()
            if not self._outbox.delete([job for block_id, job in draining.items() if block_id not in busy]):
                self._delete_again_at = time.monotonic() + DELETE_RETRY_SECONDS
