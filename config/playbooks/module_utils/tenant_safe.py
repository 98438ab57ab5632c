"""Runs a module so that its failure, which tenants read in their lease, holds no address, path or secret."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ansible.module_utils.basic import AnsibleModule

Json = dict[str, Any]


class Failure(Exception):
    """Its text is fit for a tenant."""


def run(module: AnsibleModule, work: Callable[[Json], Json]) -> None:
    try:
        result = work(module.params)
    except Failure as failure:
        module.fail_json(msg=str(failure))
    except Exception as error:  # noqa: BLE001
        # `cause` shows in the job's output, and not in the lease.
        module.fail_json(msg=f"The step failed ({type(error).__name__}). The job's output has more.", cause=str(error))
    module.exit_json(**result)
