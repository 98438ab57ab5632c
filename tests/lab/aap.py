"""A stand-in for AAP that really runs the playbooks. It has just the API that the daemon uses for one job at a time."""

import json
import os
import queue
import subprocess
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import flask
from werkzeug.serving import make_server

from .site import CREDENTIAL
from .support import PATIENCE, REPOSITORY, Json, stop

TEMPLATES = {1: "create", 2: "delete"}


def play(folder: Path, playbook: str, variables: Json, launch: Json, on_task: Callable[[str], None]) -> Json:
    """Returns the job's `artifacts`, and its failed tasks as `events`."""
    # AAP marks the variables of a launch in this way, so that they are never taken for Jinja.
    marked = (f"{name}: {'!unsafe ' * isinstance(value, dict)}{json.dumps(value)}\n" for name, value in launch.items())
    (folder / "launch.yml").write_text("".join(marked))
    command = ["ansible-playbook", f"{REPOSITORY}/config/playbooks/{playbook}.yml"]
    command += ["-e", json.dumps(variables), "-e", f"@{folder}/launch.yml"]
    settings = {
        "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callback_plugins")),
        "ANSIBLE_HOME": f"{folder}/ansible",
        "ANSIBLE_INVENTORY": f"{folder}/inventory.json",
        "ANSIBLE_PIPELINING": "true",
        "ANSIBLE_REMOTE_TMP": f"{folder}/ansible",
        "ANSIBLE_STDOUT_CALLBACK": "events",
        "LC_ALL": "C.UTF-8",
    }
    outcome: Json = {"artifacts": {}, "events": []}
    environment = {**os.environ, **CREDENTIAL, **settings}
    with (
        (folder / "ansible.log").open("ab", buffering=0) as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env=environment) as run,
    ):
        try:
            for line in run.stdout or []:
                log.write(line)
                event = json.loads(line) if line.startswith(b"{") else {}
                if "done" in event:
                    on_task(event["done"])
                outcome["artifacts"] |= event.get("artifacts", {})
                outcome["events"] += [event] if "event_data" in event else []
            return {**outcome, "status": "failed" if run.wait() else "successful"}
        finally:
            stop(run)


def page(rows: list[Json]) -> Json:
    query = flask.request.args
    ordered = rows[::-1] if query.get("order_by", "").startswith("-") else rows
    return {"count": len(rows), "next": None, "results": ordered[: int(query.get("page_size", 25))]}


def passes(row: Json, name: str, wanted: str) -> bool:
    """Whether a row passes one filter of a query, such as `not__status__in`."""
    if name.startswith("not__"):
        return not passes(row, name.removeprefix("not__"), wanted)
    field, _, test = name.partition("__")
    if test == "gt":
        return row[field] > int(wanted)
    return field not in row or str(row[field]) in wanted.split(",")


class Aap:
    """A job waits until `run_next_job` is called."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.jobs: list[Json] = []
        self.pending: queue.Queue[Json] = queue.Queue()
        api = flask.Flask(__name__)
        routes: dict[str, Callable[..., object]] = {
            "": lambda: {"current_version": "/api/v2/"},
            "v2/me/": lambda: page([{"id": 1, "username": "hostleased"}]),
            "v2/unified_job_templates/": lambda: self.matching(self.templates()),
            "v2/job_templates/<int:template>/launch/": self.launch,
            "v2/unified_jobs/": lambda: self.matching(self.jobs),
            "v2/jobs/<int:job>/": lambda job: self.jobs[job - 1],
            "v2/jobs/<int:job>/job_events/": lambda job: page(self.jobs[job - 1]["events"]),
        }
        for path, view in routes.items():
            api.add_url_rule(f"/api/{path}", path or "index", view, methods=["GET", "POST"])  # type: ignore[arg-type]
        self.http = make_server("127.0.0.1", 0, api, threaded=True)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, daemon=True).start()

    def templates(self) -> list[Json]:
        return [
            {"id": number, "type": "job_template", "name": f"osac-{playbook}-host-lease"}
            for number, playbook in TEMPLATES.items()
        ]

    def matching(self, rows: list[Json]) -> Json:
        return page([row for row in rows if all(passes(row, *each) for each in flask.request.args.items())])

    def launch(self, template: int) -> tuple[Json, int]:
        if flask.request.method == "GET":
            return {"ask_variables_on_launch": True}, 200
        job = {
            "id": len(self.jobs) + 1,
            "type": "job",
            "job_type": "run",
            "launch_type": "manual",
            "unified_job_template": template,
            "status": "pending",
            "extra_vars": json.dumps(flask.request.get_json()["extra_vars"]),
            "artifacts": {},
            "ignored_fields": {},
        }
        self.jobs.append(job)
        self.pending.put(job)
        return job, 201

    def run_next_job(self, variables: Json, on_task: Callable[[str], None] = lambda _: None) -> Json:
        job = self.pending.get(timeout=PATIENCE)
        job |= {"status": "running", "started": datetime.now(UTC).isoformat()}
        playbook = TEMPLATES[job["unified_job_template"]]
        outcome = play(self.folder, playbook, variables, json.loads(job["extra_vars"]), on_task)
        job |= {**outcome, "finished": datetime.now(UTC).isoformat()}
        return job
