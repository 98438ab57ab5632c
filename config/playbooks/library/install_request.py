"""An Ansible module that checks what a lease asks to have installed, and words it for cloud-init."""

from __future__ import annotations

import base64
import json
import re

import yaml
from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.tenant_safe import Failure, Json, run

FIELDS = ("sshPublicKeys", "sshPublicKey", "hostname", "userData")
# Each type of public key, and how many fields it is encoded in.
KEY_FIELDS = {
    "ssh-ed25519": 2,
    "ssh-rsa": 3,
    **{f"ecdsa-sha2-nistp{bits}": 3 for bits in (256, 384, 521)},
    "sk-ssh-ed25519@openssh.com": 3,
    "sk-ecdsa-sha2-nistp256@openssh.com": 4,
}
# cloud-init passes over any other user data in silence.
USER_DATA = r"\s*(#!|#cloud-config|#cloud-boothook|#include|#part-handler|## *template:|content-type:|mime-version:|$)"
LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
MOST_BYTES = 256 << 10


def parse(text: str) -> Json:
    try:
        parameters = json.loads(text or "{}")
    except ValueError:
        parameters = None
    if not isinstance(parameters, dict):
        raise Failure("templateParameters must be a JSON object.")
    return {name: value for name, value in parameters.items() if value is not None}


def is_public_key(line: str) -> bool:
    try:
        kind, encoded = line.split()[:2]
        rest = base64.b64decode(encoded, validate=True)
    except ValueError:
        return False
    fields = []
    while rest:
        end = 4 + int.from_bytes(rest[:4], "big")
        if not 4 < end <= len(rest):
            return False
        fields.append(rest[4:end])
        rest = rest[end:]
    return len(fields) == KEY_FIELDS.get(kind) and fields[0] == kind.encode()


def public_keys(parameters: Json) -> list[str]:
    keys = []
    for name in ("sshPublicKeys", "sshPublicKey"):
        value = parameters.get(name, [])
        for text in value if isinstance(value, list) else [value]:
            lines = [line.strip() for line in str(text).splitlines() if line.strip()]
            if not all(map(is_public_key, lines)):
                raise Failure(f'"{name}" must hold whole public keys, as in a .pub file: "ssh-ed25519 AAAA...".')
            keys += lines
    return keys


def hostname(parameters: Json, lease: Json) -> str:
    name = parameters.get("hostname") or lease["metadata"]["name"].split(".")[0][:63].rstrip("-")
    if not (isinstance(name, str) and len(name) <= 253 and re.fullmatch(rf"{LABEL}(\.{LABEL})*", name)):
        raise Failure('"hostname" must be a DNS name, such as "web-1".')
    return name


def user_data(parameters: Json) -> str:
    """Empty if it would do nothing."""
    text = parameters.get("userData", "")
    if not isinstance(text, str) or not re.match(USER_DATA, text, re.IGNORECASE):
        raise Failure('"userData" must be text that cloud-init reads, such as one that begins with "#cloud-config".')
    if not re.match(r"\s*#cloud-config(?!-)", text, re.IGNORECASE):
        return text if text.strip() else ""
    try:
        settings = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        settings = False
    if settings is None:
        return ""
    if not isinstance(settings, dict):
        raise Failure('"userData" is a cloud-config, so it must be a valid YAML mapping.')
    if "ssh_keys" in settings:
        raise Failure('"userData" may not set ssh_keys: the installed system is known by the host key it is given.')
    return text


def check(given: Json) -> Json:
    lease, catalogue = given["lease"], given["catalogue"]
    text = lease["spec"].get("templateParameters") or ""
    if len(text.encode()) > MOST_BYTES:
        raise Failure(f"templateParameters must be under {MOST_BYTES >> 10} KiB.")
    parameters = parse(text)
    image = catalogue.get(lease["spec"].get("templateID"))
    if image is None:
        raise Failure(f"Set templateID to one of the site's images: {', '.join(sorted(catalogue)) or 'it has none'}.")
    if not (
        isinstance(image, dict)
        and re.match("https?://", str(image.get("url")))
        and re.fullmatch("[0-9a-fA-F]{64}", str(image.get("sha256")))
    ):
        raise Failure("The image's entry in the site's image_catalogue needs an HTTP or HTTPS url, and a sha256.")
    if unknown := [json.dumps(name[:40]) for name in parameters if name not in FIELDS]:
        raise Failure(f"templateParameters cannot have {', '.join(unknown[:5])}. It may have {', '.join(FIELDS)}.")
    keys, data = public_keys(parameters), user_data(parameters)
    if not keys and not data:
        raise Failure('Nobody could log in. Set "sshPublicKeys" or "userData" in templateParameters.')
    return {"image": image, "keys_to_authorize": keys, "hostname": hostname(parameters, lease), "user_data": data}


def main() -> None:
    arguments = {name: {"type": "dict", "required": True} for name in ("lease", "catalogue")}
    run(AnsibleModule(arguments, supports_check_mode=True), check)


if __name__ == "__main__":
    main()
