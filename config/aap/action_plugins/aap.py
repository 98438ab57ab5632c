"""An Ansible action that takes one step of setup.yml."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path

from ansible.plugins.action import ActionBase

sys.path.append(str(Path(__file__).parents[1]))

from aap_steps import objects, project, settings, token
from aap_steps.api import Failure, Json, redact

TEXT, NUMBER, MAP = ({"type": kind, "required": True} for kind in ("str", "int", "dict"))
TEXTS, NUMBERS = ({"type": "list", "elements": kind, "required": True} for kind in ("str", "int"))
OPTIONAL_MAP, FLAG = {"type": "dict", "default": {}}, {"type": "bool", "default": False}

STEPS: dict[str, tuple[Callable[..., Json], Json]] = {
    "settings": (settings.load, {"path": TEXT}),
    "object": (
        objects.ensure,
        {"server": MAP, "kind": TEXT, "key": MAP, "force": FLAG}
        | dict.fromkeys(["mark", "fields", "secret_inputs"], OPTIONAL_MAP),
    ),
    "link": (objects.link, {"server": MAP, "path": TEXT, "id": NUMBER}),
    "sync": (project.sync, {"server": MAP, "project": NUMBER, "playbooks": TEXTS}),
    "token": (token.ensure, {"server": MAP, "username": TEXT, "path": TEXT, "templates": NUMBERS, "force": FLAG}),
    "print_table": (settings.print_table, {"keys": MAP}),
}


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        step, takes = STEPS[self._task.args["step"]]
        _, arguments = self.validate_argument_spec({"step": TEXT} | takes)
        try:
            return step(**{name: arguments[name] for name in takes})
        except (Failure, OSError) as failure:
            return {"failed": True, "msg": redact(str(failure))[:2000]}
