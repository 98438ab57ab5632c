"""Waits until a project has these playbooks, since AAP refuses a template until then. Syncs it only if need be."""

from __future__ import annotations

from .api import Api, Failure, Json, wait_for

ACTIVE = ("new", "pending", "waiting", "running")


def sync(server: Json, project: int, playbooks: list[str]) -> Json:
    api = Api(server)
    path = api.controller(f"projects/{project}/")

    def at_rest() -> Json | None:
        row = api.call("GET", path)
        return None if row["status"] in ACTIVE else row

    def problem() -> str | None:
        row = wait_for(at_rest, 600, "AAP has not finished syncing the project")
        if row["status"] != "successful":
            return (
                f"AAP could not fetch {row['scm_url']}. Check project_url, project_branch and project_credential. "
                "The project's last sync in AAP has Git's own words."
            )
        present = api.call("GET", f"{path}playbooks/")
        if missing := [name for name in playbooks if name not in present]:
            return f"{row['scm_url']} has no playbook {' or '.join(missing)}. Check playbook_folder and project_branch."
        return None

    if not problem():
        return {"changed": False}
    api.call("POST", f"{path}update/", {})
    if remaining := problem():
        raise Failure(remaining)
    return {"changed": True}
