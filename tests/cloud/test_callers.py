"""The operator's and the provider's AWS code against the simulated AWS, with no cluster."""

import asyncio
import uuid

import pytest

from parsl_ephemeral_operator.aws import commands
from parsl_ephemeral_operator.aws.client import Aws, AwsError
from parsl_ephemeral_operator.aws.cloud import Cloud
from parsl_ephemeral_sandbox import environment

REGION = environment.REGION


@pytest.fixture(scope="module")
def client(simulated_aws, tmp_path_factory):
    exports = environment.exports(tmp_path_factory.mktemp("callers"), simulated_aws.cloud.url)
    with pytest.MonkeyPatch.context() as patch:
        for name in environment.hidden(exports):
            patch.delenv(name)
        for name, value in exports.items():
            patch.setenv(name, value)
        yield Aws()


@pytest.fixture
def ours(aws, client):
    """The operator's AWS layer, for an installation of the test's own."""
    return Cloud(client, uuid.uuid4().hex)


def run(work):
    return asyncio.run(asyncio.wait_for(work, 30))


def running(aws, script="true"):
    instance_id = aws.launch(script)
    aws.wait_for(instance_id, "running")
    return instance_id


@pytest.mark.parametrize("ssm", ["refuses", "accepts", "has forgotten the node"])
def test_a_command_that_succeeded_counts_after_its_node_has_ended(aws, cloud, ours, monkeypatch, ssm):
    ids = [running(aws), running(aws)]
    assert run(ours.commands.run(REGION, ids, "true", "token")) is None
    cloud.kill(ids[1])
    with pytest.raises(AwsError, match="InvalidInstanceId"):
        run(ours.commands.run(REGION, ids, "true", "another token"))
    monkeypatch.setattr(commands, "SLOW_SECONDS", 0)
    cloud.configure(ssm_lags=ssm == "accepts")
    if ssm == "has forgotten the node":
        cloud.fail("ListCommands", "InvalidInstanceId")
    assert run(ours.commands.run(REGION, ids, "true", "token")) is None


def test_a_failed_command_is_excused_only_by_a_success_on_all_its_nodes(aws, cloud, ours):
    first, second = running(aws), running(aws)
    assert run(ours.commands.run(REGION, [first], "mkdir once", "token")) is None
    assert run(ours.commands.run(REGION, [first], "mkdir once", "token")) is None
    assert "ended as Failed" in run(ours.commands.run(REGION, [first, second], "mkdir once", "token"))
