"""Keeps the service user's one token in a file, and proves that it may launch the templates."""

from __future__ import annotations

import os

from .api import Api, Failure, Json, basic, random_password, read_secret

DESCRIPTION = "hostleased"
RENEW = "Add -e new_token=true to make a new token and revoke the old one."


def check(server: Json, username: str, path: str, templates: list[int]) -> None:
    api = Api(server, f"Bearer {read_secret(path)}")
    owner = api.me()
    if not owner:
        raise Failure(f"AAP rejects the token in {path}. {RENEW}")
    if owner["username"] != username:
        raise Failure(f"The token in {path} belongs to {owner['username']}, not to {username}. Move that file away.")
    for template in templates:
        row = api.call("GET", api.controller(f"job_templates/{template}/"))
        if not row["summary_fields"]["user_capabilities"]["start"]:
            raise Failure(f"The token in {path} cannot launch {row['name']}: it may have only read scope. {RENEW}")


def issue(admin: Api, user: Json, path: str) -> None:
    # Opened first, since AAP shows a token only once. Written in place, so that the file keeps its owner and mode.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "w") as file:
        # A token belongs to whoever asks for it, so the user must sign in.
        password = random_password()
        admin.call("PATCH", f"{admin.home('users')}{user['id']}/", {"password": password})
        api = Api(admin.server, basic(user["username"], password))
        made = api.call("POST", api.home("tokens"), {"description": DESCRIPTION, "scope": "write"})
        file.write(made["token"] + "\n")
        file.truncate()
        os.fsync(file)


def ensure(server: Json, username: str, path: str, templates: list[int], force: bool) -> Json:
    if os.path.exists(path) and os.path.getsize(path) and not force:
        check(server, username, path, templates)
        return {"changed": False}

    admin = Api(server)
    [user] = admin.rows(admin.home("users"), {"username": username})
    old = admin.rows(admin.home("tokens"), {"user": user["id"], "description": DESCRIPTION})
    if old and not force:
        raise Failure(f"{username} has a token, which a daemon may be using, but it is not in {path}. {RENEW}")
    issue(admin, user, path)
    check(server, username, path, templates)
    for token in old:
        admin.call("DELETE", f"{admin.home('tokens')}{token['id']}/")
    return {"changed": True}
