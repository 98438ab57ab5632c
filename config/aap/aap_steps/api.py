"""A client for AWX, and for AAP with or without its gateway."""

from __future__ import annotations

import base64
import http.client
import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

from ansible.module_utils.urls import open_url

Json = dict[str, Any]

REQUEST_SECONDS = 120
REPLY_LIMIT = 4 << 20
# Where there is a gateway it owns these, and the controller has copies under other ids.
SHARED_KINDS = ("organizations", "users", "tokens")

# AAP or a proxy may quote a request in its refusal.
_concealed: set[str] = set()


class Failure(Exception):
    """Its text is shown to the operator."""


class Refusal(Failure):
    def __init__(self, request: str, error: HTTPError) -> None:
        cause = error.read(REPLY_LIMIT).decode(errors="replace") if "json" in error.headers.get_content_type() else ""
        if "Location" in error.headers:
            cause = f"It redirects to {error.headers['Location']}."
        super().__init__(f"AAP answered {request} with HTTP {error.code}. {cause}".strip())
        self.status = error.code


def conceal(secret: str) -> str:
    _concealed.update((secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1]))
    return secret


def redact(text: str) -> str:
    for secret in sorted(_concealed, key=len, reverse=True):
        text = text.replace(secret, "********")
    return text


def random_password() -> str:
    """The ending satisfies a site's rules for passwords."""
    return conceal(secrets.token_urlsafe(32) + "aA1!")


def read_secret(path: str) -> str:
    try:
        secret = Path(path).read_text(encoding="utf-8-sig").rstrip("\n")
    except UnicodeError:
        raise Failure(f"{path} is not UTF-8 text.") from None
    if not secret or "\n" in secret:
        raise Failure(f"{path} must hold one line, with only the secret.")
    return conceal(secret)


def basic(username: str, password: str) -> str:
    return "Basic " + conceal(base64.b64encode(f"{username}:{password}".encode()).decode())


def wait_for(find: Callable[[], Json | None], seconds: int, complaint: str) -> Json:
    deadline = time.monotonic() + seconds
    while (found := find()) is None:
        if time.monotonic() > deadline:
            raise Failure(f"{complaint} after {seconds} seconds.")
        time.sleep(1)
    return found


class Api:
    """Requests as the administrator, or with `login` as the Authorization header."""

    def __init__(self, server: Json, login: str | None = None) -> None:
        self.server = server
        if login is not None:
            self.login = login
        elif server["admin_token_file"]:
            self.login = f"Bearer {read_secret(server['admin_token_file'])}"
        else:
            self.login = basic(server["admin_username"], read_secret(server["admin_password_file"]))

    def controller(self, path: str) -> str:
        return f"/api/controller/v2/{path}" if self.server["gateway"] else f"/api/v2/{path}"

    def home(self, kind: str) -> str:
        """The list in which things of this kind are made and changed."""
        shared = self.server["gateway"] and kind in SHARED_KINDS
        return f"/api/gateway/v1/{kind}/" if shared else self.controller(f"{kind}/")

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        url = self.server["site"] + path
        headers = {"Accept": "application/json", "Content-Type": "application/json"}
        try:
            with open_url(
                url,
                method=method,
                data=None if body is None else json.dumps(body),
                headers=headers | ({"Authorization": self.login} if self.login else {}),
                ca_path=self.server["ca_file"],
                validate_certs=not self.server["insecure"],
                timeout=REQUEST_SECONDS,
                follow_redirects="none",
                use_netrc=False,
            ) as reply:
                return json.loads(reply.read(REPLY_LIMIT) or "{}")
        except HTTPError as error:
            raise Refusal(f"{method} {path}", error) from None
        except json.JSONDecodeError:
            raise Failure(f"{url} did not answer as AAP's API does. Check url.") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failure(f"Cannot reach {url}: {getattr(error, 'reason', error)}") from None

    def rows(self, path: str, query: Json) -> list[Json]:
        return self.call("GET", f"{path}?{urlencode(query)}")["results"]

    def find(self, path: str, query: Json) -> Json | None:
        rows = self.rows(path, query)
        if len(rows) > 1:
            raise Failure(f"Several things in {path} match {query}. Rename all but one.")
        return rows[0] if rows else None

    def me(self) -> Json | None:
        """None if AAP rejects the login."""
        try:
            return self.call("GET", self.controller("me/"))["results"][0]
        except Refusal as refusal:
            if refusal.status != 401:
                raise
            return None
