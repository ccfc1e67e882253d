"""Copies the FleetClass schema into the chart's, so that Helm refuses a bad class before it deletes the old one."""

import json
from pathlib import Path
from typing import Any

from parsl_ephemeral_api.crd import definitions

PATH = Path(__file__).parent / "parsl-ephemeral-operator/values.schema.json"


def _strict(schema: dict[str, Any]) -> dict[str, Any]:
    """The API server would drop a misspelt field, a limit say, with only a warning."""
    schema = {key: value for key, value in schema.items() if key not in ("description", "default")}
    if "items" in schema:
        schema["items"] = _strict(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: _strict(each) for name, each in schema["properties"].items()}
        schema["additionalProperties"] = False
    return schema


def text() -> str:
    (crd,) = (each["spec"] for each in definitions() if each["spec"]["names"]["kind"] == "FleetClass")
    spec = crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    values = json.loads(PATH.read_text())
    values["properties"]["defaultClass"] = {
        "$comment": "Written by `make generate`.",
        "type": "object",
        "if": {"minProperties": 1},
        "then": _strict(spec),
    }
    return json.dumps(values, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(text())
