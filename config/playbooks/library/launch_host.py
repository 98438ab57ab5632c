"""An Ansible module that turns the daemon's `hostleased_host` into inventory variables, unless AAP's own disagree."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from uuid import UUID

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.tenant_safe import Failure, Json, run


def address(text: str) -> tuple[Any, ...]:
    url = urlsplit(text if "://" in text else f"https://{text}")
    system = url.path.strip("/") if url.path.strip("/").count("/") >= 3 else ""
    return url.scheme, url.hostname, url.port or {"http": 80}.get(url.scheme, 443), system


# What must be equal for two spellings of a variable to agree.
MEANINGS: dict[str, Callable[[str], Any]] = {
    "bmc_address": address,
    "bmc_serial": str.lower,
    "bmc_uuid": lambda text: {UUID(text).bytes, UUID(text).bytes_le},
    "bmc_fingerprint": lambda text: text.lower().removeprefix("sha256:").replace(":", ""),
    "ssh_address": str.lower,
    "disks": lambda text: re.findall(r"[^\s,]+", text),
}


def spelling(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value or "").strip()


def merge(given: Json) -> Json:
    launched, listed = given["launched"], given["listed"]
    if launched.get("id") != given["id"]:
        raise Failure("The launch's hostleased_host is not the lease's host.")
    offered = {f"bmc_{key}": launched.get(key) for key in ("address", "serial", "uuid", "fingerprint")}
    offered |= {key: (launched.get("labels") or {}).get(key) for key in ("ssh_address", "disks")}
    variables = {name: spelling(value) for name, value in offered.items() if spelling(value)}
    differing = [
        name
        for name, text in variables.items()
        if spelling(listed.get(name)) and MEANINGS[name](spelling(listed[name])) != MEANINGS[name](text)
    ]
    if differing:
        raise Failure(f"AAP's inventory and the daemon's host list disagree on the host's {' and '.join(differing)}.")
    return {"variables": variables}


def main() -> None:
    arguments = {name: {"type": "dict", "required": True} for name in ("launched", "listed")}
    run(AnsibleModule({"id": {"type": "str", "required": True}, **arguments}, supports_check_mode=True), merge)


if __name__ == "__main__":
    main()
