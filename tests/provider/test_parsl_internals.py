"""Fails when Parsl changes a private name that parsl_internals relies on, or the order of its steps."""

import inspect

import pytest
from parsl.dataflow.dflow import DataFlowKernelLoader
from parsl.executors import HighThroughputExecutor
from parsl.executors.high_throughput.interchange import Interchange
from parsl.executors.high_throughput.zmq_pipes import CommandClient
from parsl.executors.status_handling import BlockProviderExecutor
from parsl.jobs.strategy import Strategy

from parsl_ephemeral.command import for_node


@pytest.mark.parametrize(
    ("owner", "steps"),
    [
        (DataFlowKernelLoader.dfk, ["cls._dfk"]),
        (BlockProviderExecutor.poll_facade, ["self._last_poll_time + ", "self._status = self.status()"]),
        (
            BlockProviderExecutor.set_bad_state_and_fail_all,
            ["self._executor_exception = ", "self._executor_bad_state.set()"],
        ),
        (HighThroughputExecutor.shutdown, ["_result_queue_thread_exit.set()", "interchange_proc.terminate()"]),
        (HighThroughputExecutor._hold_manager, ["self.command_client.run("]),
        (CommandClient.run, ["with self._lock", "self.zmq_socket.send_pyobj(", "self.zmq_socket.recv_pyobj("]),
        (
            Interchange.start,
            [
                "self.process_command(monitoring_radio)",
                "self.process_manager_socket_message(",
                "self.expire_bad_managers(interesting_managers, monitoring_radio)",
                "self.process_tasks_to_send(",
            ],
        ),
        (
            Interchange.process_command,
            ["self.socks.get(self.command_channel)", "command_channel.recv_pyobj()", "command_channel.send_pyobj("],
        ),
        (Interchange.process_manager_socket_message, ["self._ready_managers[", "connected_block_history.append("]),
        (Interchange.expire_bad_managers, ["m['tasks']", "'type': 'result', 'task_id': tid, 'exception':"]),
        (Strategy._general_strategy, ["['first']", "scale_out_facade(executor.provider.init_blocks)"]),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_parsl_still_works_this_way(owner, steps):
    source = inspect.getsource(owner)
    positions = [source.index(step) for step in steps]
    assert positions == sorted(positions)


def test_parsls_own_command_is_understood(tmp_path):
    executor = HighThroughputExecutor(label="a; b -c", address="127.0.0.1", worker_port=54321)
    executor.run_dir, executor.logconf_path = str(tmp_path), tmp_path / "log config"
    executor.logconf_path.write_bytes(b"pickled")
    executor.initialize_scaling()
    command = for_node(executor._get_launch_command("3"), tmp_path)
    assert command.interchange == "127.0.0.1 on port 54321"
    assert command.files == {"log_config.pkl": b"pickled"}
    assert str(tmp_path) not in command.text
    assert "a; b" not in command.text
