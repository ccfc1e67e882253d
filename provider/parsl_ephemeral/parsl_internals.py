"""All that touches Parsl's private API. Run as a program, it is EphemeralExecutor's interchange.

tests/provider/test_parsl_internals.py fails when Parsl changes what this module relies on.
"""

import atexit
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import zmq
from parsl.app.errors import RemoteExceptionWrapper
from parsl.dataflow.dflow import DataFlowKernel, DataFlowKernelLoader
from parsl.executors import HighThroughputExecutor
from parsl.executors.errors import BadStateException
from parsl.executors.high_throughput.interchange import Interchange
from parsl.executors.status_handling import BlockProviderExecutor
from parsl.jobs.job_status_poller import JobStatusPoller
from parsl.serialize import serialize

from .command import node_of
from .retries import NodeLost

# Without -P, a random.py in the working folder would be imported in place of Python's.
INTERCHANGE_COMMAND = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]

Loss = tuple[str, list[str] | None, str, str]
"""A block id, its lost nodes (None for all), and the reason and message."""


def loaded_kernel() -> DataFlowKernel | None:
    return DataFlowKernelLoader._dfk


def find_executors(provider: object) -> list[BlockProviderExecutor]:
    if kernel := loaded_kernel():
        executors = [] if kernel.cleanup_called else list(kernel.executors.values())
    else:
        executors = [*_polled_executors()]
    return [each for each in executors if isinstance(each, BlockProviderExecutor) and each.provider is provider]


def _polled_executors() -> Iterator[BlockProviderExecutor]:
    """Globus Compute has no kernel, but scales its executor with Parsl's poller, which has a thread."""
    for thread in threading.enumerate():
        owner = getattr(getattr(thread, "_target", None), "__self__", None)
        if isinstance(owner, JobStatusPoller):
            yield from owner._executors


def refresh_status(executor: BlockProviderExecutor) -> None:
    executor._last_poll_time = 0
    executor.poll_facade()


def fail_all_tasks(executor: BlockProviderExecutor, error: Exception) -> None:
    """Parsl's own method walks a dict that other threads are changing, and may leave tasks waiting."""
    executor._executor_exception = error
    executor._executor_bad_state.set()
    while executor.tasks:
        for task_id in list(executor.tasks):
            if (task := executor.tasks.pop(task_id, None)) and not task.done():
                task.set_exception(BadStateException(executor, error))


class InterchangeLink:
    """Commands to a started HighThroughputExecutor's interchange.

    It also takes over the executor's own commands. Parsl waits for their replies for ever, so that after
    Ctrl-C or a version mismatch has ended the interchange, its cleanup would hang with the blocks running.
    """

    def __init__(self, executor: HighThroughputExecutor) -> None:
        self._executor = executor
        self._client = executor.command_client
        self._close: Callable[[], None] = self._client.close
        self._extended = executor.interchange_launch_cmd == INTERCHANGE_COMMAND
        vars(self._client).update(run=self._run, close=self._close_when_idle)
        if not self._extended and executor.interchange_proc:
            # Without Parsl's cleanup a stock interchange outlives its driver, and keeps its output open.
            atexit.register(executor.interchange_proc.terminate)

    @property
    def shut_down(self) -> bool:
        return self._executor._result_queue_thread_exit.is_set()

    @property
    def alive(self) -> bool:
        process = self._executor.interchange_proc
        return process is not None and process.poll() is None

    def connected_blocks(self) -> set[str]:
        return set(self._executor.connected_blocks())

    def pool_sizes(self) -> dict[str, list[int]]:
        """By block id, how many workers each manager has."""
        sizes: dict[str, list[int]] = {}
        for manager in self._executor.connected_managers():
            sizes.setdefault(manager["block_id"], []).append(manager["worker_count"])
        return sizes

    def busy_blocks(self) -> set[str]:
        return {manager["block_id"] for manager in self._executor.connected_managers() if manager["tasks"]}

    def hold(self, block_ids: set[str]) -> None:
        """Send no more tasks to these blocks. A stock interchange must be told again of late managers."""
        if self._extended:
            self._run(("HOLD_BLOCKS", block_ids))
            return
        for manager in self._executor.connected_managers():
            if manager["active"] and manager["block_id"] in block_ids:
                self._executor._hold_manager(manager["manager"])

    def release(self, losses: list[Loss]) -> None:
        """Fail the tasks of lost nodes now. A stock interchange can only wait for the heartbeats to stop."""
        if self._extended:
            self._run(("RELEASE_NODES", losses))

    def _run(self, message: Any, *_: Any, **__: Any) -> Any:
        with self._client._lock:
            socket = self._client.zmq_socket
            if not self._ready(socket, zmq.POLLOUT):
                return []
            socket.send_pyobj(message)
            return socket.recv_pyobj() if self._ready(socket, zmq.POLLIN) else []

    def _ready(self, socket: zmq.Socket[bytes], event: int) -> bool:
        while self.alive and not socket.closed:
            if socket.poll(100, event):
                return True
        return False

    def _close_when_idle(self) -> None:
        with self._client._lock:
            self._close()


class _Received:
    """Stands in for the command socket, so that Parsl can handle a command that was already read."""

    def __init__(self, command: Any, reply: Callable[[Any], object]) -> None:
        self.recv_pyobj, self.send_pyobj = lambda: command, reply


class ReclaimAwareInterchange(Interchange):
    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        self._driver = os.getppid()
        self._held: set[str] = set()
        self._lost: dict[str, Loss] = {}
        self._registrations_checked: int | None = 0

    def process_command(self, monitoring_radio: Any) -> None:
        channel = self.command_channel
        if self.socks.get(channel) != zmq.POLLIN:
            return
        match command := channel.recv_pyobj():
            case ("HOLD_BLOCKS", block_ids):
                self._held |= block_ids
            case ("RELEASE_NODES", losses):
                self._lost |= {loss[0]: loss for loss in losses}
            case _:
                stand_in: Any = _Received(command, channel.send_pyobj)
                self.command_channel, self.socks[stand_in] = stand_in, zmq.POLLIN
                super().process_command(monitoring_radio)
                self.command_channel = channel
                return
        self._registrations_checked = None
        channel.send_pyobj(None)

    def expire_bad_managers(self, interesting_managers: set[bytes], monitoring_radio: Any) -> None:
        """Parsl calls this on every turn, after registering managers and before sending them tasks."""
        if os.getppid() != self._driver:
            sys.exit(0)
        if self._registrations_checked != len(self.connected_block_history):
            self._registrations_checked = len(self.connected_block_history)
            for manager_id in list(self._ready_managers):
                self._review(manager_id, interesting_managers, monitoring_radio)
        super().expire_bad_managers(interesting_managers, monitoring_radio)

    def _review(self, manager_id: bytes, interesting_managers: set[bytes], monitoring_radio: Any) -> None:
        manager = self._ready_managers[manager_id]
        block_id = str(manager["block_id"])
        _, nodes, reason, message = self._lost.get(block_id, ("", [], "", ""))
        lost = nodes is None or node_of(manager_id.decode()) in nodes
        if manager["active"] and (lost or block_id in self._held):
            manager["active"] = False
            self._send_monitoring_info(monitoring_radio, manager)
        if lost:
            error = NodeLost(manager_id, manager["hostname"], reason, message)
            failure = serialize(RemoteExceptionWrapper(NodeLost, error, None))
            for task_id in manager["tasks"]:
                self.results_outgoing.send(pickle.dumps({"type": "result", "task_id": task_id, "exception": failure}))
            del self._ready_managers[manager_id]
            interesting_managers.discard(manager_id)


def main() -> None:
    # Ctrl-C is the driver's to handle: in a notebook, the run goes on after it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ReclaimAwareInterchange(**pickle.load(sys.stdin.buffer)).start()
