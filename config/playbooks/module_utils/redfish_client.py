"""Requests to one BMC: certificates, logins, and the fallbacks that firmware needs before it accepts a change."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import http.client
import json
import re
import ssl
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

Json = dict[str, Any]
T = TypeVar("T")

# Some BMCs fetch the start of an image before they answer.
REQUEST_SECONDS = 120
CHANGE_SECONDS = 300
REPLY_LIMIT = 4 << 20
PAUSE_SECONDS = 1.0

# Message ids that mean "not now": during POST, just after a power change, or while an iDRAC runs a job.
BUSY_IDS = {"UnableToModifyDuringSystemPOST", "InvalidOperationForSystemState", "SWC0700", "LC068", "RAC0679"}
# Statuses after which another ETag, or another body, is worth a try.
WRONG_ETAG = {412, 428}
WRONG_BODY = {400, 415, 422, 500, 501}


class Failure(Exception):
    """Tenants read its text in their lease, so it holds no address, path or secret."""


class Refusal(Failure):
    """The BMC's own words may hold any of those, so only its message ids are shown."""

    def __init__(self, what: str, status: int, words: str, challenge: str = "") -> None:
        self.status, self.words, self.challenge = status, words, challenge
        self.ids = re.findall(r'"(?:MessageI[dD]|code)"\s*:\s*"\w+\.[\d.]+\.([A-Za-z][A-Za-z0-9]{0,63})"', words)
        causes = ", ".join([f"HTTP {status}", *list(dict.fromkeys(self.ids))[:3]])
        remedy = " Correct the BMC credential in AAP." if status == 401 else ""
        super().__init__(f"The BMC refused {what} ({causes}).{remedy}")

    def may_pass(self) -> bool:
        return self.status != 401 and (self.status in (409, 429, 500, 503) or not BUSY_IDS.isdisjoint(self.ids))


class FailedTask(Refusal):
    """A change that the BMC accepted, and then gave up."""


@contextlib.contextmanager
def noting(refusals: list[Refusal]) -> Iterator[None]:
    """Lets the caller try another way, unless the password was rejected: repeating that would lock the account."""
    try:
        yield
    except Refusal as refusal:
        if refusal.status == 401:
            raise
        refusals.append(refusal)


def patiently(attempt: Callable[[], T], retries: int) -> T:
    """Repeats an attempt, after doubling pauses, while the BMC is busy."""
    for retry in range(retries):
        try:
            return attempt()
        except Refusal as refusal:
            if not refusal.may_pass():
                raise
        time.sleep(PAUSE_SECONDS * 2**retry)
    return attempt()


def wait_until(holds: Callable[[], object], failure: str) -> None:
    deadline = time.monotonic() + CHANGE_SECONDS
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except Failure as error:
            # A BMC may be busy or silent during a change.
            if isinstance(error, FailedTask) or (isinstance(error, Refusal) and error.status == 401):
                raise
        time.sleep(PAUSE_SECONDS)
    raise Failure(f"{failure} after {CHANGE_SECONDS} seconds.")


def field(resource: Any, *names: str) -> Any:
    """A nested value. Firmware writes null for whole objects, so any part may be missing."""
    for name in names:
        resource = resource.get(name) if isinstance(resource, dict) else None
    return resource


def link(resource: Json, *names: str) -> str:
    return field(resource, *names, "@odata.id") or ""


def last_part(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def managers_of(system: Json) -> list[str]:
    return [link(each) for each in field(system, "Links", "ManagedBy") or []]


class Reply(NamedTuple):
    status: int
    headers: Any
    resource: Json


class Bmc:
    """Only the path of a link or redirect is used, so credentials go to the configured address alone."""

    def __init__(self, settings: Json) -> None:
        address = settings["address"]
        self.url = urlsplit(address if "://" in address else f"https://{address}")
        if self.url.scheme not in ("https", "http"):
            raise Failure("bmc_address must be a host or a URL, as `hostleased check` prints it.")
        self.fingerprint = (settings["fingerprint"] or "").lower().removeprefix("sha256:").replace(":", "")
        try:
            self.tls = ssl.create_default_context(cafile=settings["ca_file"] or None)
        except OSError as error:
            raise Failure("bmc_ca_file is not a file of certificates that the job can read.") from error
        if self.fingerprint or settings["insecure"]:
            self.tls.check_hostname = False
            self.tls.verify_mode = ssl.CERT_NONE
        self.credentials: dict[str, str] = {}
        self.basic: dict[str, str] = {}

    def connect(self) -> http.client.HTTPConnection:
        if self.url.scheme == "http":
            return http.client.HTTPConnection(self.url.netloc, timeout=REQUEST_SECONDS)
        connection = http.client.HTTPSConnection(self.url.netloc, timeout=REQUEST_SECONDS, context=self.tls)
        connection.connect()
        shown = hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").hexdigest()
        if self.fingerprint and shown != self.fingerprint:
            connection.close()
            raise Failure("The BMC's certificate is not the one that bmc_fingerprint names.")
        return connection

    def exchange(self, method: str, target: str, body: Json | None, etag: str) -> tuple[int, Any, bytes]:
        headers = {"Accept": "application/json", "OData-Version": "4.0", **self.credentials}
        content = None if body is None else json.dumps(body).encode()
        if content:
            headers |= {"Content-Type": "application/json", "Content-Length": str(len(content))}
        if etag:
            headers["If-Match"] = etag
        try:
            with contextlib.closing(self.connect()) as connection:
                # Some firmware refuses the `Accept-Encoding: identity` that `request` would add.
                connection.putrequest(method, urlsplit(target).path, skip_accept_encoding=True)
                for name, value in headers.items():
                    connection.putheader(name, value)
                connection.endheaders(content)
                reply = connection.getresponse()
                return reply.status, reply.headers, reply.read(REPLY_LIMIT)
        except ssl.SSLCertVerificationError as error:
            raise Failure("The BMC's certificate is not trusted. Set bmc_fingerprint or bmc_ca_file.") from error
        except (OSError, http.client.HTTPException) as error:
            raise Failure(f"The BMC does not answer ({type(error).__name__}).") from error

    def send(self, method: str, target: str, body: Json | None = None, etag: str = "") -> Reply:
        status, headers, text = self.exchange(method, target, body, etag)
        if status in (301, 302, 307, 308):
            status, headers, text = self.exchange(method, headers.get("Location", target), body, etag)
        if status >= 300:
            refusal = Refusal(f"a {method}", status, text.decode(errors="replace"), headers.get("WWW-Authenticate", ""))
            has_no_session = status == 401 or (status == 403 and (not refusal.ids or "NoValidSession" in refusal.ids))
            if not has_no_session or "X-Auth-Token" not in self.credentials or method == "DELETE":
                raise refusal
            # The login has shown that the password is right, so Basic cannot lock the account.
            self.credentials = self.basic
            return self.send(method, target, body, etag)
        try:
            return Reply(status, headers, dict(json.loads(text)))
        except (TypeError, ValueError) as error:
            if method == "GET" and status == 200:
                raise Failure("The BMC's reply is not a Redfish document.") from error
            return Reply(status, headers, {})

    def get(self, target: str) -> Json:
        return self.send("GET", target).resource

    def members(self, collection: str) -> list[str]:
        return [link(member) for member in self.get(collection).get("Members") or []]

    def etags(self, method: str, path: str) -> Iterator[str]:
        """The values of If-Match to try. Firmware may demand one, yet refuse its own."""
        if method == "POST":
            yield ""
        _, headers, resource = self.send("GET", path)
        etag = headers.get("ETag") or resource.get("@odata.etag") or ""
        etags = dict.fromkeys([etag, etag.removeprefix("W/"), "", "*"])
        yield from (each for each in etags if each or method != "POST")

    def change(self, path: str, bodies: list[Json], action: str = "") -> str:
        """Patches a resource, or posts to its action, with each body until one is accepted. Returns any task."""
        method = "POST" if action else "PATCH"
        refusals: list[Refusal] = []
        for body in bodies:
            for etag in self.etags(method, path):
                with noting(refusals):
                    return self.send(method, action or path, body, etag).headers.get("Location", "")
                status = refusals[-1].status
                if status not in WRONG_ETAG | WRONG_BODY or not BUSY_IDS.isdisjoint(refusals[-1].ids):
                    raise refusals[-1]
                if status not in WRONG_ETAG and (method, status) != ("PATCH", 400):
                    break
        telling = min(refusals, key=lambda each: (each.status in WRONG_ETAG, not each.may_pass()))
        telling.words = " ".join(each.words for each in refusals)
        raise telling

    def has_finished(self, task: str) -> bool:
        try:
            status, _, progress = self.send("GET", task)
        except Refusal as refusal:
            # In the end, a task's monitor gives the reply that the change itself would have got.
            if refusal.status in (400, 500):
                raise FailedTask("to finish a change", refusal.status, refusal.words) from refusal
            raise
        state = progress.get("TaskState", "Running" if status == 202 else "Completed")
        if state in ("Exception", "Killed", "Cancelled") or progress.get("TaskStatus") == "Critical":
            raise FailedTask("to finish a change", status, json.dumps(progress))
        return bool(state == "Completed")

    @contextlib.contextmanager
    def logged_in(self, username: str, password: str) -> Iterator[None]:
        """Uses a session if one can be had and works, else Basic."""
        session, token = "", ""
        with contextlib.suppress(Refusal):
            session = link(self.get("/redfish/v1/"), "Links", "Sessions")
        if session:
            try:
                _, headers, resource = self.send("POST", session, {"UserName": username, "Password": password})
                session = headers.get("Location") or link(resource)
                token = headers.get("X-Auth-Token", "")
            except Refusal as refusal:
                # A web server that guards every path with Basic has not looked at the password.
                only_wants_basic = refusal.challenge.lower().startswith("basic") and not refusal.ids
                if refusal.status == 401 and not only_wants_basic:
                    raise
        self.basic = {"Authorization": "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()}
        self.credentials = {"X-Auth-Token": token} if token else self.basic
        try:
            yield
        finally:
            if token and session:
                with contextlib.suppress(Failure):
                    self.send("DELETE", session)
