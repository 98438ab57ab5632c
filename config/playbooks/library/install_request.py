"""An Ansible module that checks what a lease asks to have installed, and words it for cloud-init."""

from __future__ import annotations

import json
import re

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.tenant_safe import Failure, Json, run

FIELDS = ("sshPublicKeys", "sshPublicKey", "hostname", "userData")
PUBLIC_KEY = re.compile(r"(ssh|ecdsa|sk)-[a-z0-9@.-]+ +AAAA[A-Za-z0-9+/]{40,}={0,2}([ \t][^\x00-\x1f]*)?")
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


def public_keys(parameters: Json) -> list[str]:
    keys = []
    for name in ("sshPublicKeys", "sshPublicKey"):
        value = parameters.get(name, [])
        for text in value if isinstance(value, list) else [value]:
            lines = [line.strip() for line in str(text).splitlines() if line.strip()]
            if not all(map(PUBLIC_KEY.fullmatch, lines)):
                raise Failure(f'"{name}" must hold public keys as a .pub file has them, such as "ssh-ed25519 AAAA...".')
            keys += lines
    return keys


def hostname(parameters: Json, lease: Json) -> str:
    name = parameters.get("hostname") or lease["metadata"]["name"].split(".")[0][:63].rstrip("-")
    if not (isinstance(name, str) and len(name) <= 253 and re.fullmatch(rf"{LABEL}(\.{LABEL})*", name)):
        raise Failure('"hostname" must be a DNS name, such as "web-1".')
    return name


def user_data(parameters: Json) -> str:
    text = parameters.get("userData", "")
    # cloud-init passes over anything else in silence.
    if not isinstance(text, str) or not re.match(r"\s*(#|content-type:|mime-version:|$)", text, re.IGNORECASE):
        raise Failure('"userData" must be text that cloud-init reads, such as one that begins with "#cloud-config".')
    if text.lstrip().startswith("#cloud-config") and re.search(r"^ssh_keys *:", text, re.MULTILINE):
        raise Failure(
            '"userData" may not set ssh_keys: the installed system is recognised by the host key it is given.'
        )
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
    if not keys and not data.strip():
        raise Failure('Nobody could log in. Set "sshPublicKeys" or "userData" in templateParameters.')
    return {"image": image, "keys_to_authorize": keys, "hostname": hostname(parameters, lease), "user_data": data}


def main() -> None:
    arguments = {name: {"type": "dict", "required": True} for name in ("lease", "catalogue")}
    run(AnsibleModule(arguments, supports_check_mode=True), check)


if __name__ == "__main__":
    main()
