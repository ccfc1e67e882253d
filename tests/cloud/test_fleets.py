import json

import pytest

from tests.cloud.conftest import refused


def ids(reply):
    return [instance_id for entry in reply["Instances"] for instance_id in entry["InstanceIds"]]


def codes(reply):
    return {error["ErrorCode"] for error in reply["Errors"]}


def pools(aws, *types, **more):
    return [{"InstanceType": name, "SubnetId": subnet, **more} for name in types for subnet in aws.subnets]


def test_template_and_fleet_fields_reach_instances(aws):
    disks = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 30, "Encrypted": True}}]
    template = aws.template(MetadataOptions={"HttpTokens": "required"}, BlockDeviceMappings=disks)
    reply = aws.fleet(3, template=template, tags={"Name": "a <b> & c"})

    (entry,) = reply["Instances"]
    assert len(entry["InstanceIds"]) == 3
    assert reply["Errors"] == []
    instance = aws.describe(entry["InstanceIds"][0])
    tags = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}
    assert tags == {"Name": "a <b> & c", "aws:ec2:fleet-id": reply["FleetId"]}
    assert instance["InstanceLifecycle"] == "spot"
    assert instance["MetadataOptions"]["HttpTokens"] == "required"
    assert instance["SecurityGroups"][0]["GroupId"] == aws.network["security_group_id"]
    assert instance["IamInstanceProfile"]["Arn"].endswith("/parsl-worker")
    assert aws.record(instance["InstanceId"])["template"]["BlockDeviceMappings"] == disks


def test_a_token_launches_once(aws, cloud):
    first = aws.fleet(2, ClientToken="once")
    assert ids(aws.fleet(2, ClientToken="once")) == ids(first)
    with refused("IdempotentParameterMismatch"):
        aws.fleet(3, ClientToken="once")
    assert len(cloud.instances()) == 2


def test_an_empty_fill_spends_its_token(aws, cloud):
    cloud.limit_capacity(0, lifecycle="spot")
    assert ids(aws.fleet(ClientToken="spent")) == []
    with refused("IdempotentParameterMismatch"):
        aws.fleet(ClientToken="spent", lifecycle="on-demand")
    assert ids(aws.fleet(lifecycle="on-demand"))
    cloud.lift_capacity_limits()
    assert ids(aws.fleet(ClientToken="spent")) == []
    assert ids(aws.fleet())


def test_pools_share_a_limit_and_others_make_up_for_it(aws, cloud):
    cloud.limit_capacity(2, instance_type="m5.large", code="MaxSpotInstanceCountExceeded")
    short = aws.fleet(5, overrides=pools(aws, "m5.large"))
    assert (len(ids(short)), codes(short)) == (2, {"MaxSpotInstanceCountExceeded"})
    full = aws.fleet(5, overrides=pools(aws, "m5.large", "m5.4xlarge"))
    assert [entry["InstanceType"] for entry in full["Instances"]] == ["m5.4xlarge"]
    assert len(ids(full)) == 5


def test_below_the_minimum_nothing_launches(aws, cloud):
    cloud.limit_capacity(2)
    assert ids(aws.fleet(3, SpotOptions={"MinTargetCapacity": 3, "SingleAvailabilityZone": True})) == []
    assert len(ids(aws.fleet(3))) == 2


def test_strategies_choose_pools(aws):
    history = aws.ec2.describe_spot_price_history(InstanceTypes=["m5.large"])["SpotPriceHistory"]
    prices = {each["AvailabilityZone"]: float(each["SpotPrice"]) for each in history}
    cheapest = min(["us-east-1a", "us-east-1b", "us-east-1c"], key=prices.get)
    assert aws.record(aws.launch(overrides=pools(aws, "m5.large")))["zone"] == cheapest

    spread = aws.fleet(6, overrides=pools(aws, "m5.large"), SpotOptions={"AllocationStrategy": "diversified"})
    assert [len(entry["InstanceIds"]) for entry in spread["Instances"]] == [2, 2, 2]

    ranked = pools(aws, "m5.large", Priority=2) + pools(aws, "m5.4xlarge", Priority=1)
    reply = aws.fleet(overrides=ranked, SpotOptions={"AllocationStrategy": "capacity-optimized-prioritized"})
    assert reply["Instances"][0]["InstanceType"] == "m5.4xlarge"


def test_price_caps_meet_the_published_prices(aws):
    wanted = {"instanceType": "m5.large", "regionCode": "us-east-1", "productFamily": "Compute Instance"}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in wanted.items()]
    (entry,) = aws.client("pricing").get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
    (term,) = json.loads(entry)["terms"]["OnDemand"].values()
    (rate,) = term["priceDimensions"].values()
    price = float(rate["pricePerUnit"]["USD"])

    assert codes(aws.fleet(overrides=pools(aws, "m5.large", MaxPrice=str(price / 5)))) == {"SpotMaxPriceTooLow"}
    assert ids(aws.fleet(overrides=pools(aws, "m5.large", MaxPrice=str(price / 2))))
    capped = aws.fleet(5, lifecycle="on-demand", OnDemandOptions={"MaxTotalPrice": str(price * 2.5)})
    assert len(ids(capped)) == 2


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"ClientToken": "x" * 65}, "InvalidParameterValue"),
        ({"SpotOptions": {"AllocationStrategy": "priceCapacityOptimized"}}, "InvalidParameterValue"),
        ({"overrides": [{"InstanceType": "m5.invented"}]}, "InvalidParameterValue"),
        ({"template": "absent"}, "InvalidLaunchTemplateName.NotFoundException"),
        ({"script": "#" * 16384}, "InvalidUserData.Malformed"),
        ({"tags": {"aws:mine": "x"}}, "InvalidParameterValue"),
        ({"tags": {"long": "x" * 257}}, "InvalidParameterValue"),
        ({"tags": {str(number): "" for number in range(51)}}, "TagLimitExceeded"),
        ({"DryRun": True}, "DryRunOperation"),
    ],
)
def test_refused_requests_launch_nothing(aws, cloud, options, code):
    with refused(code):
        aws.fleet(**options)
    assert cloud.instances() == []


def test_a_version_is_mandatory(aws):
    request = aws.request()
    del request["LaunchTemplateConfigs"][0]["LaunchTemplateSpecification"]["Version"]
    with refused("MissingParameter"):
        aws.ec2.create_fleet(**request)


def test_two_subnets_in_one_zone_are_one_pool(aws):
    twin = aws.ec2.create_subnet(VpcId=aws.network["vpc_id"], CidrBlock="127.1.200.0/24", AvailabilityZone="us-east-1a")
    twin_pool = {"InstanceType": "m5.large", "SubnetId": twin["Subnet"]["SubnetId"]}
    with refused("InvalidFleetConfig"):
        aws.fleet(overrides=[*pools(aws, "m5.large"), twin_pool])


@pytest.mark.parametrize(
    ("template", "override", "code"),
    [
        ({"ImageId": "ami-00000000000000000"}, {}, "InvalidAMIID.NotFound"),
        ({"SecurityGroupIds": ["sg-0000"]}, {}, "InvalidGroup.NotFound"),
        ({"IamInstanceProfile": {"Name": "absent"}}, {}, "InvalidParameterValue"),
        ({}, {"SubnetId": "subnet-0000"}, "InvalidSubnetID.NotFound"),
        ({}, {"InstanceType": "m6g.large"}, "InvalidParameterValue"),
    ],
)
def test_unusable_pools_are_listed_in_errors_and_fail_a_dry_run(aws, template, override, code):
    name, pool = (aws.template(**template), {"InstanceType": "m5.large", "SubnetId": aws.subnets[0], **override})
    reply = aws.fleet(template=name, overrides=[pool])
    assert (ids(reply), codes(reply)) == ([], {code})
    with refused(code):
        aws.ec2.run_instances(LaunchTemplate={"LaunchTemplateName": name}, MinCount=1, MaxCount=1, DryRun=True, **pool)


def test_deleting_a_fleet_terminates_it_and_can_be_repeated(aws, cloud):
    fleet_id = aws.fleet(2)["FleetId"]
    assert aws.ec2.describe_fleets()["Fleets"] == []
    with refused("NoTerminateInstancesNotSupported"):
        aws.ec2.delete_fleets(FleetIds=[fleet_id], TerminateInstances=False)
    for _ in range(2):
        reply = aws.ec2.delete_fleets(FleetIds=[fleet_id, "fleet-absent"], TerminateInstances=True)
        assert len(reply["SuccessfulFleetDeletions"]) == len(reply["UnsuccessfulFleetDeletions"]) == 1
    assert cloud.instances() == []
    assert aws.ec2.describe_fleets(FleetIds=[fleet_id])["Fleets"][0]["FleetState"] == "deleted_terminating"
