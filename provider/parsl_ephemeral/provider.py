"""EphemeralProvider."""

import atexit
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from parsl.executors.status_handling import BlockProviderExecutor
from parsl.jobs.states import JobState, JobStatus
from parsl.providers.base import ExecutionProvider

from parsl_ephemeral_api import Cost

from . import arguments, parsl_internals, preflight
from .cluster import Cluster
from .command import for_node
from .errors import ProviderConfigurationError
from .jobs import Job
from .options import Options
from .state import StateStore, StateStoreType
from .steward import Steward
from .workflow import Workflow

__all__ = ["EphemeralProvider", "StateStoreType"]


class EphemeralProvider(ExecutionProvider):
    """Runs Parsl blocks on EC2, by creating and watching EphemeralBlocks. It needs no AWS credentials.

    `Options` lists the keyword arguments. Each can be read back as an attribute.
    """

    def __init__(self, **options: Any) -> None:
        chosen = arguments.parse(options)
        self._cluster = Cluster(chosen.namespace, chosen.context, chosen.kubeconfig)
        self.namespace = self._cluster.namespace
        self.fleet_class_resource = preflight.checked_class(self._cluster, chosen)
        self.options = chosen = arguments.within(chosen, self.fleet_class_resource.spec.limits.walltime_seconds)
        preflight.check_placement(self.fleet_class_resource, self.namespace, chosen)
        self.region = self.fleet_class_resource.spec.region

        shapes = preflight.shapes(self.fleet_class_resource, chosen.capacity())
        self.cores_per_node = min(shape.vcpus for shape in shapes)
        self.mem_per_node = min(shape.memory_mib for shape in shapes) / 1024
        self.init_blocks, self.min_blocks, self.max_blocks = (chosen.init_blocks, chosen.min_blocks, chosen.max_blocks)
        self.nodes_per_block, self.parallelism = chosen.nodes_per_block, chosen.parallelism
        self.script_dir = None

        self._submitting = threading.RLock()
        self._stewards: list[Steward] = []
        self._submitted = self._closed = False
        self._open(None)

    def _open(self, store: StateStore | None) -> None:
        # Nothing that lives on may hold the provider, or a notebook could never drop it.
        end_run, at_exit = _weakly(self._end_run), _weakly(self._at_exit)
        self._workflow = Workflow(self._cluster, self.options, self.fleet_class_resource, end_run, store)
        self._on_drop = weakref.finalize(self, self._workflow.close_soon)
        self._on_drop.atexit = False
        atexit.register(at_exit)

    def __getattr__(self, name: str) -> Any:
        if name not in Options.model_fields:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.options, name)

    def __repr__(self) -> str:
        # Parsl logs this, and these two are where people put tokens.
        shown = sorted(self.options.model_fields_set - {"worker_init", "worker_packages"})
        return f"EphemeralProvider({', '.join(f'{name}={getattr(self.options, name)!r}' for name in shown)})"

    @property
    def label(self) -> str:
        return "ephemeral"

    @property
    def status_polling_interval(self) -> Any:
        """Polling is free, so that every round of Parsl's strategy may as well be current."""
        return 0.01

    @property
    def provider_id(self) -> str:
        return self._workflow.id

    @property
    def state_store(self) -> StateStore:
        return self._workflow.record.store

    @state_store.setter
    def state_store(self, store: StateStore) -> None:
        """Continue the workflow that this store records, if it records one."""
        with self._submitting:
            if self._submitted or self._stewards or self._closed or self.options.state_location:
                raise ProviderConfigurationError(
                    "Assign state_store before the first submit, and give the provider no other state location."
                )
            self._on_drop.detach()
            self._workflow.step_aside()
            self._closed = True  # Unless the new store can be used.
            self._open(store)
            self._closed = False

    def submit(self, command: str, tasks_per_node: int = 1, job_name: str = "parsl.auto") -> str:
        """Create a block and return its name. If the cluster is away, the block is sent when it is back."""
        if not isinstance(command, str):
            raise TypeError("Give the command as one string of bash.")
        with self._submitting:
            if self._closed:
                raise ProviderConfigurationError("This provider has been shut down. Make a new one.")
            self._submitted = True
            self._find_executors()
            node_command = for_node(command, Path(self.script_dir).parent if self.script_dir else None)
            if launcher := self.options.launcher:
                node_command.text = launcher(node_command.text, tasks_per_node, 1)
            try:
                return self._workflow.submit(node_command, job_name)
            except ProviderConfigurationError as error:
                self._end_run(f"A block was refused. {error}")
                raise

    def status(self, job_ids: Sequence[object]) -> list[JobStatus]:
        """Read from a cache that a watch keeps current."""
        self._find_executors()
        knows_reasons = bool(self._stewards) and all(steward.knows_reasons for steward in self._stewards)
        return [
            job.status(knows_reasons) if job else JobStatus(JobState.UNKNOWN, "Not a block of this workflow.")
            for job in self._jobs(job_ids)
        ]

    def cancel(self, job_ids: Sequence[object]) -> list[bool]:
        """End blocks. An answer is True only when the cluster has stored that."""
        jobs = self._jobs(job_ids)
        self._workflow.cancel([job for job in jobs if job])
        for job in jobs:
            if self._stewards and job and not (job.deleted or job.sparing):
                job.cancel_later()
        return [job is not None and (job.deleted or job.sparing) for job in jobs]

    def _jobs(self, job_ids: Sequence[object]) -> list[Job | None]:
        if isinstance(job_ids, str):
            raise TypeError(f"Give a list of job ids, as in [{job_ids!r}].")
        return [self._workflow.roster.jobs.get(str(job_id)) for job_id in job_ids]

    def list_resources(self) -> dict[str, list[dict[str, Any]]]:
        """The workflow's blocks that are in the cluster, and their instances that have not ended."""
        present = [(job, job.block) for job in self._workflow.roster.all() if job.block and not job.gone]
        return {
            "blocks": [
                {"id": job.name, "job_name": job.job_name}
                | block.status.model_dump(mode="json", exclude={"conditions"})
                for job, block in present
            ],
            "instances": [{"id": each, "block": job.name} for job, _ in present for each in job.instance_ids],
        }

    def cost(self) -> Cost:
        """The workflow's cost so far, deleted blocks included. It is an estimate, of compute only."""
        return self._workflow.cost()

    def cleanup_resources(self, job_ids: Sequence[object] | None = None) -> None:
        """End these blocks, or all of the workflow's, and wait briefly for their instances to go."""
        jobs = self._workflow.roster.all() if job_ids is None else [job for job in self._jobs(job_ids) if job]
        self._workflow.end(jobs)

    def cleanup_infrastructure(self) -> None:
        """End every block. The operator then removes the keys and launch templates that they used."""
        self.cleanup_resources()

    def shutdown(self) -> None:
        """End the workflow: its blocks, its baked images and its stored state."""
        self._close(for_good=True)

    def _at_exit(self) -> None:
        self._close(for_good=False)

    def _close(self, for_good: bool) -> None:
        with self._submitting:
            if self._closed:
                return
            self._closed = True
        self._end_run("The provider was shut down. Make a new one to run more tasks.")
        self._on_drop.detach()
        self._workflow.close(for_good)

    def attach(self, executor: BlockProviderExecutor, replace: Callable[[int], None] | None = None) -> Steward:
        """Start to act on an executor for what happens to its blocks."""
        steward = Steward(executor, self.options, self._workflow.roster, self._workflow.outbox, replace)
        self._stewards = [*(each for each in self._stewards if not each.done.is_set()), steward]
        return steward

    def detach(self, executor: BlockProviderExecutor) -> None:
        """End what is left of an executor's blocks, except those that are kept warm for the next."""
        jobs = self._jobs(list(executor.blocks_to_job_id.values()))
        self._workflow.end([job for job in jobs if job and not job.spared])

    def _find_executors(self) -> None:
        """Parsl does not tell a provider which executors it serves."""
        for executor in parsl_internals.find_executors(self):
            if not self._closed and not any(steward.executor is executor for steward in self._stewards):
                self.attach(executor)

    def _end_run(self, cause: str) -> None:
        for steward in self._stewards:
            steward.end_run(cause)


def _weakly(method: Callable[..., None]) -> Callable[..., None]:
    reference = weakref.WeakMethod(method)

    def call(*args: object) -> None:
        if alive := reference():
            alive(*args)

    return call
