"""Everything in a region that carries our installation tag, whichever installation made it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from ..policy import boot, tags
from .client import Aws, Reply, filters, tag_dict
from .definitions import removal, tagged_definitions
from .images import Images
from .instances import NOT_TERMINATED, Instances
from .queues import queue_name
from .tasks import Tasks


@dataclass(frozen=True)
class Item:
    kind: str
    id: str
    tags: dict[str, str]
    created: datetime | None
    removal: tuple[tuple[str, Reply], ...] = ()
    """The calls that delete it, in order. Instances have none: they are terminated together."""

    @property
    def installation(self) -> str:
        return self.tags.get(tags.INSTALLATION, "")

    @property
    def workflow(self) -> str:
        return self.tags.get(tags.WORKFLOW, "")


class Inventory:
    def __init__(self, aws: Aws, region: str) -> None:
        self._aws, self._region = aws, region
        # In the order of removal: what bills comes first.
        self.finders: list[Callable[[], Awaitable[list[Item]]]] = [
            self._instances,
            self._tasks,
            self._definitions,
            self._images,
            self._templates,
            self._parameters,
            self._rules,
            self._queues,
        ]

    async def _instances(self) -> list[Item]:
        wanted = {"tag-key": [tags.INSTALLATION], "instance-state-name": NOT_TERMINATED}
        found = await Instances(self._aws, self._region).matching(wanted)
        return [Item("instance", each.node.id, each.tags, each.node.launched_at) for each in found]

    async def _tasks(self) -> list[Item]:
        return [
            Item(
                "task",
                each.node.id,
                each.tags,
                each.node.launched_at,
                (("ecs.stop_task", {"cluster": cluster, "task": each.node.id}),),
            )
            for cluster in await self._aws.collect(self._region, "ecs.list_clusters", "clusterArns")
            for each in await Tasks(self._aws, self._region, cluster).listed()
        ]

    async def _definitions(self) -> list[Item]:
        return [
            Item(
                "task definition", each["family"], tagged, each.get("registeredAt"), removal(each["taskDefinitionArn"])
            )
            for each, tagged in await tagged_definitions(self._aws, self._region)
        ]

    async def _images(self) -> list[Item]:
        images, ours = Images(self._aws), {"tag-key": [tags.INSTALLATION]}
        return [
            Item(
                "image",
                each["ImageId"],
                tag_dict(each),
                datetime.fromisoformat(each["CreationDate"]) if each.get("CreationDate") else None,
                (("ec2.deregister_image", {"ImageId": each["ImageId"]}),),
            )
            for each in await images.images(self._region, ours)
        ] + [
            Item(
                "snapshot",
                each["SnapshotId"],
                tag_dict(each),
                each["StartTime"],
                (("ec2.delete_snapshot", {"SnapshotId": each["SnapshotId"]}),),
            )
            for each in await images.snapshots(self._region, ours)
        ]

    async def _templates(self) -> list[Item]:
        ours = filters({"tag-key": [tags.INSTALLATION]})
        found = await self._aws.collect(self._region, "ec2.describe_launch_templates", "LaunchTemplates", Filters=ours)
        return [
            Item(
                "launch template",
                each["LaunchTemplateName"],
                tag_dict(each),
                each["CreateTime"],
                (("ec2.delete_launch_template", {"LaunchTemplateName": each["LaunchTemplateName"]}),),
            )
            for each in found
        ]

    async def _parameters(self) -> list[Item]:
        ours = [{"Key": "Name", "Option": "BeginsWith", "Values": [boot.PARAMETER_ROOT]}]
        items = []
        for each in await self._aws.collect(
            self._region, "ssm.describe_parameters", "Parameters", ParameterFilters=ours
        ):
            name = each["Name"]
            reply = await self._aws.call(
                self._region, "ssm.list_tags_for_resource", ResourceType="Parameter", ResourceId=name
            )
            calls = (("ssm.delete_parameter", {"Name": name}),)
            items.append(Item("parameter", name, tag_dict(reply, "TagList"), each["LastModifiedDate"], calls))
        return items

    async def _rules(self) -> list[Item]:
        items = []
        for each in await self._aws.collect(self._region, "events.list_rules", "Rules", NamePrefix=queue_name("")):
            name = each["Name"]
            reply = await self._aws.call(self._region, "events.list_tags_for_resource", ResourceARN=each["Arn"])
            calls = (
                ("events.remove_targets", {"Rule": name, "Ids": ["queue"]}),
                ("events.delete_rule", {"Name": name}),
            )
            items.append(Item("rule", name, tag_dict(reply), None, calls))
        return items

    async def _queues(self) -> list[Item]:
        items = []
        for url in await self._aws.collect(
            self._region, "sqs.list_queues", "QueueUrls", QueueNamePrefix=queue_name(""), MaxResults=1000
        ):
            tagged = await self._aws.call(self._region, "sqs.list_queue_tags", QueueUrl=url)
            reply = await self._aws.call(
                self._region, "sqs.get_queue_attributes", QueueUrl=url, AttributeNames=["CreatedTimestamp"]
            )
            created = datetime.fromtimestamp(float(reply["Attributes"]["CreatedTimestamp"]), UTC)
            calls = (("sqs.delete_queue", {"QueueUrl": url}),)
            items.append(Item("queue", url.rpartition("/")[2], tagged.get("Tags", {}), created, calls))
        return items
