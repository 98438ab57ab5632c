"""As much of AWX's API as the set-up playbook uses, with the traps of the real one, and optionally a gateway."""

from __future__ import annotations

import base64
import itertools
import json
import secrets
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]
ADMIN_PASSWORD = "admin's {{ pass }}wörd"
PLAYBOOKS = ["config/playbooks/create.yml", "config/playbooks/delete.yml"]
# A gateway's ids differ from the controller's by this much.
GATEWAY_IDS = 1000


class Refusal(Exception):
    """Its arguments are the status and the detail."""


def page(rows: list[Json], query: Json) -> Json:
    return {"results": [row for row in rows if all(str(row.get(name)) == value for name, value in query.items())]}


class Aap(HTTPServer):
    def __init__(self, gateway: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.gateway = gateway
        self.ids = itertools.count(1)
        self.objects: dict[int, Json] = {}
        self.links: set[tuple[int, int]] = set()
        self.writes: list[str] = []
        self.repository = PLAYBOOKS
        self.refused_kind = ""
        self.add("users", username="admin", password=ADMIN_PASSWORD, is_superuser=True)

    def add(self, of: str, **fields: Any) -> Json:
        row: Json = {"id": next(self.ids), "of": of, "description": "", "last_name": ""} | fields
        self.objects[row["id"]] = row
        return row

    def all(self, kind: str) -> list[Json]:
        return [row for row in self.objects.values() if row["of"] == kind]

    def sign_in(self, header: str) -> tuple[Json, str]:
        for token in self.all("tokens"):
            if header == f"Bearer {token['token']}":
                return self.objects[token["user"]], token["scope"]
        for user in self.all("users"):
            if header == "Basic " + base64.b64encode(f"{user['username']}:{user['password']}".encode()).decode():
                return user, "write"
        raise Refusal(401, "Authentication credentials were not provided.")

    def show(self, row: Json, offset: int = 0, start: bool = True) -> Json:
        shown = {name: value for name, value in row.items() if name not in ("password", "token")}
        shown |= {name: row[name] + offset for name in ("id", "user") if name in row}
        if row["of"] == "credentials":
            shown["inputs"] = {name: "$encrypted$" if "password" in name else v for name, v in row["inputs"].items()}
        # A template's Execute role has the negative of its id.
        roles = {"execute_role": {"id": -row["id"]}}
        return shown | {"summary_fields": {"object_roles": roles, "user_capabilities": {"start": start}}}

    def create(self, kind: str, body: Json, user: Json) -> Json:
        if kind == self.refused_kind:
            raise Refusal(400, f"Not valid: {' '.join(body['inputs'].values())}")
        if kind == "tokens":
            return self.add(kind, **body, user=user["id"], token=secrets.token_hex())
        name = "username" if kind == "users" else "name"
        if any(row[name] == body[name] for row in self.all(kind)):
            raise Refusal(400, "It already exists.")
        if kind == "projects":
            return self.add(kind, **body, status="pending", playbooks=[])
        if kind == "job_templates" and body["playbook"] not in self.objects[body["project"]]["playbooks"]:
            raise Refusal(400, "Playbook not found for project.")
        return self.add(kind, **body)

    def answer(self, method: str, path: str, query: Json, login: str, body: Json) -> Any:
        if path == "/api/":
            return {"apis": {"controller": "/api/controller/"}} if self.gateway else {"current_version": "/api/v2/"}
        roots = ["/api/controller/v2/", "/api/gateway/v1/"] if self.gateway else ["/api/v2/"]
        root = next((root for root in roots if path.startswith(root) and path.endswith("/")), None)
        if not root:
            raise Refusal(404, "Not found.")
        kind, *rest = path.removeprefix(root).split("/")[:-1]
        offset = GATEWAY_IDS if "gateway" in root else 0
        user, scope = self.sign_in(login)
        if method != "GET":
            self.writes.append(f"{method} {kind}")
            if not user["is_superuser"] and kind != "tokens":
                raise Refusal(403, "You do not have permission.")
            if self.gateway and len(rest) < 2 and bool(offset) != (kind in ("organizations", "users", "tokens")):
                raise Refusal(403, "The gateway and the controller each change only their own.")

        if kind == "me":
            return page([self.show(user)], {})
        if not rest and method == "GET":
            return page([self.show(row, offset) for row in self.all(kind)], query)
        if not rest:
            made = self.create(kind, body, user)
            return self.show(made, offset) | {"token": made.get("token")}
        row = self.objects[int(rest[0]) - offset]
        if rest[1:]:
            return self.answer_below(row, rest[1], query, body)
        if method == "DELETE":
            del self.objects[row["id"]]
        else:
            row |= body
        shown = self.show(row, offset, start=scope == "write" and (user["id"], -row["id"]) in self.links)
        if row.get("status") == "pending":
            row |= {"status": "successful" if self.repository else "failed", "playbooks": self.repository}
        return shown

    def answer_below(self, row: Json, name: str, query: Json, body: Json) -> Any:
        if name == "playbooks":
            return row["playbooks"]
        if name == "update":
            row["status"] = "pending"
        elif body:
            self.links.add((row["id"], body["id"]))
        return page([{"id": other} for owner, other in self.links if owner == row["id"]], query)


class Handler(BaseHTTPRequestHandler):
    server: Aap

    def do_GET(self) -> None:
        url, login = urlsplit(self.path), self.headers.get("Authorization", "")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        try:
            status, reply = 200, self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), login, body)
        except Refusal as refusal:
            status, reply = refusal.args[0], {"detail": refusal.args[1]}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        pass
