"""Checks each line of stdin against a JSON Schema, and that the schema names its top-level keys."""

import json
import sys
from typing import Any

import jsonschema


def named_keys(schema: dict[str, Any], root: dict[str, Any], instance: object) -> set[str]:
    keys = set(schema.get("properties", {}))
    if "$ref" in schema:
        keys |= named_keys(root["$defs"][schema["$ref"].split("/")[-1]], root, instance)
    for choice in schema.get("oneOf", []):
        if jsonschema.Draft202012Validator({**choice, "$defs": root["$defs"]}).is_valid(instance):
            keys |= named_keys(choice, root, instance)
    return keys


def main() -> None:
    with open(sys.argv[1]) as file:
        schema = json.load(file)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for line in sys.stdin:
        instance = json.loads(line)
        for error in validator.iter_errors(instance):
            sys.exit(f"the schema refuses {line}: {error.message[-200:]}")
        if unnamed := set(instance) - named_keys(schema, schema, instance):
            sys.exit(f"the schema does not name {unnamed} in {line}")


if __name__ == "__main__":
    main()
