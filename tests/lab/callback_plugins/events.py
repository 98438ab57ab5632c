"""Prints what AAP would record of a playbook's run, as lines of JSON."""

import json
from typing import Any

from ansible.plugins.callback import CallbackBase


def emit(**event: Any) -> None:
    print(json.dumps(event, default=str), flush=True)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, "stdout", "events"

    def v2_runner_on_ok(self, result: Any) -> None:
        emit(done=result.task_name)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        emit(task=result.task_name, event_data={"res": dict(result._result)})

    def v2_playbook_on_stats(self, stats: Any) -> None:
        emit(artifacts=stats.custom.get("_run", {}))
