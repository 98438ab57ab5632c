"""Makes, corrects and links the objects of AAP."""

from __future__ import annotations

import contextlib
import json
from typing import Any

import yaml

from .api import Api, Failure, Json, random_password, read_secret, wait_for

# How AAP shows any secret that is set.
HIDDEN = "$encrypted$"
IDS = ("organization", "project", "inventory", "credential", "credential_type")


def to_api(fields: Json) -> Json:
    """Older versions of Ansible turn a number into text, and nothing into an empty text."""
    converted: Json = {name: int(value) if value else None for name, value in fields.items() if name in IDS}
    if "extra_vars" in fields:
        converted["extra_vars"] = json.dumps(fields["extra_vars"], indent=2)
    return fields | converted


def is_same(name: str, found: Any, wanted: Any) -> bool:
    if name == "extra_vars" and found != wanted:
        # AAP's web interface saves them again as YAML.
        with contextlib.suppress(yaml.YAMLError):
            return yaml.safe_load(found) == json.loads(wanted)
    return found == wanted


def ensure(server: Json, kind: str, key: Json, mark: Json, fields: Json, secret_inputs: Json, force: bool) -> Json:
    """Makes the object that `key` names, or corrects its `fields`. Returns its id and its roles."""
    api, key, fields = Api(server), to_api(key), to_api(fields)
    shown = dict(fields)
    if files := {name: path for name, path in secret_inputs.items() if path}:
        shown["inputs"] = fields["inputs"] | dict.fromkeys(files, HIDDEN)
        fields["inputs"] = fields["inputs"] | {name: read_secret(path) for name, path in files.items()}

    found = api.find(api.home(kind), key)
    changed = not found or force or not all(is_same(name, found[name], value) for name, value in shown.items())
    if not found:
        # AWX demands a password. Nobody needs to know it.
        password = {"password": random_password()} if kind == "users" else {}
        api.call("POST", api.home(kind), key | mark | fields | password)
    elif any(found[name] != value for name, value in mark.items()):
        [(name, value)] = mark.items()
        raise Failure(
            f"AAP's {kind} already include {key.get('name') or key['username']}, which this playbook did not make. "
            f"Rename it, or set its {name} to '{value}' to have it taken over."
        )
    elif changed:
        api.call("PATCH", f"{api.home(kind)}{found['id']}/", fields)

    # A gateway takes a moment to tell the controller.
    row = wait_for(lambda: api.find(api.controller(f"{kind}/"), key), 60, f"The controller's {kind} still lack {key}")
    roles = row.get("summary_fields", {}).get("object_roles", {})
    return {"changed": changed, "id": row["id"], "roles": {name: role["id"] for name, role in roles.items()}}


def link(server: Json, path: str, id: int) -> Json:
    """Adds an object to another's list, such as a credential to a template."""
    api = Api(server)
    missing = not api.rows(api.controller(path), {"id": id})
    if missing:
        api.call("POST", api.controller(path), {"id": id})
    return {"changed": missing}
