"""An Ansible module that publishes a copy of the ramdisk's ISO with keys of this job's own, or withdraws it."""

from __future__ import annotations

import hashlib
import http.client
import re
import secrets
import subprocess
import urllib.error
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule, env_fallback
from ansible.module_utils.tenant_safe import Failure, Json, run
from ansible.module_utils.urls import ConnectionError, open_url

# The build leaves a file of this size in the ISO, and GRUB loads it as a second initrd.
SLOT = b"hostleased job slot 1\n".ljust(16 << 10, b"\0")


def cpio(files: dict[str, bytes]) -> bytes:
    """In the "newc" format, which the kernel unpacks."""
    archive = b""
    for inode, (name, content) in enumerate({**files, "TRAILER!!!": b""}.items()):
        fields = [inode, 0o100600, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0]
        for part in (b"070701" + b"".join(b"%08x" % field for field in fields) + name.encode() + b"\0", content):
            archive += part + bytes(-len(part) % 4)
    return archive


def fill_slot(iso: bytes, files: dict[str, bytes]) -> bytes:
    if iso.count(SLOT) != 1:
        raise Failure("ramdisk_iso is not an ISO that this release of hostleased has built.")
    return iso.replace(SLOT, cpio(files).ljust(len(SLOT), b"\0"))


def personalize(iso: bytes, keys: Path) -> bytes:
    for name in ("ramdisk", "client"):
        # ECDSA is allowed in FIPS mode too.
        subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-C", "", "-f", keys / name], check=True)
    files = {"job_host_key": (keys / "ramdisk").read_bytes(), "job_client_key": (keys / "client.pub").read_bytes()}
    return fill_slot(iso, files)


def request(given: Json, what: str, url: str, **options: Any) -> bytes:
    try:
        return open_url(url, timeout=120, ca_path=given["ca_file"] or None, use_netrc=False, **options).read()
    except urllib.error.HTTPError as error:
        raise Failure(f"Cannot {what}: the web server answered with HTTP {error.code}.") from error
    except (OSError, ConnectionError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise Failure(f"Cannot {what} ({type(cause).__name__}).") from error


def change(given: Json, what: str, method: str, url: str, content: bytes | None = None) -> None:
    login = {"url_username": given["username"], "url_password": given["password"], "force_basic_auth": True}
    options = {"method": method, "data": content, "headers": {"Content-Type": "application/octet-stream"}}
    request(given, what, url, follow_redirects="none", **options, **(login if given["username"] else {}))


def publish(given: Json) -> Json:
    source = given["source"]
    if not all(re.match("https?://", str(url)) for url in (source.get("url"), given["folder"])):
        raise Failure("The template's upload_folder and the url of its ramdisk_iso must be HTTP or HTTPS URLs.")
    iso = request(given, "download the ramdisk", source["url"])
    if hashlib.sha256(iso).hexdigest() != str(source.get("sha256")).lower():
        raise Failure("The ramdisk's SHA-256 is not the one in ramdisk_iso.")
    # Whoever has the ISO can pose as the host, so its name cannot be guessed.
    url = f"{given['folder'].rstrip('/')}/{secrets.token_hex(16)}.iso"
    change(given, "upload the job's ISO", "PUT", url, personalize(iso, Path(given["keys"])))
    return {"changed": True, "url": url}


def withdraw(given: Json) -> Json:
    change(given, "delete the job's ISO", "DELETE", given["url"])
    return {"changed": True}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"choices": ["publish", "withdraw"], "required": True},
            "source": {"type": "dict"},
            **{name: {"type": "str"} for name in ("folder", "keys", "url", "ca_file")},
            "username": {"type": "str", "fallback": (env_fallback, ["UPLOAD_USERNAME"])},
            "password": {"type": "str", "fallback": (env_fallback, ["UPLOAD_PASSWORD"]), "no_log": True},
        },
        required_if=[("step", "publish", ["source", "folder", "keys"]), ("step", "withdraw", ["url"])],
    )
    run(module, publish if module.params["step"] == "publish" else withdraw)


if __name__ == "__main__":
    main()
