"""An Ansible module that reaches a host over SSH: to give the ramdisk's agent its order, or to await the new system."""

from __future__ import annotations

import base64
import hashlib
import json
import re
import subprocess
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.tenant_safe import Failure, Json, run

PAUSE_SECONDS = 3
# take-order answers within 20 seconds, so a connection that outlasts this is dead.
CALL_SECONDS = 120
SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "GlobalKnownHostsFile=/dev/null",
    "HostKeyAlias=ramdisk",
    "IdentitiesOnly=yes",
    "IdentityAgent=none",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
)


class Host:
    def __init__(self, given: Json) -> None:
        self.given = given
        self.keys = Path(given["keys"])
        settings = given["host"]
        self.address = str(settings["ssh_address"]).strip()
        if self.address.count(":") > 1 and not self.address.startswith("["):
            self.address = f"[{self.address}]"
        if not re.fullmatch(r"(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?", self.address, re.ASCII):
            raise Failure("Give the host an ssh_address: the name or IP address that it gets by DHCP.")
        url = urlsplit(f"//{self.address}")
        self.name, self.port = str(url.hostname), str(url.port or 22)
        disks = settings["disks"] if isinstance(settings["disks"], list) else [settings["disks"]]
        self.disks = re.findall(r"[^\s,]+", " ".join(map(str, disks)))
        if not self.disks:
            raise Failure("List the serials of the host's disks in its `disks`, with the one to install on first.")
        self.identity = {name: str(settings[name]).strip() for name in ("serial", "uuid")}
        if not any(self.identity.values()):
            raise Failure("Give the host a serial or a UUID, by which the ramdisk can tell that it is the right one.")

    def public_key(self, name: str) -> str:
        return " ".join((self.keys / f"{name}.pub").read_text().split()[:2])

    def call(self, command: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                command, input=text, check=False, capture_output=True, text=True, errors="replace", timeout=CALL_SECONDS
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 255, "", "")

    def order(self, action: str, details: Json) -> Json:
        """Sends the order until it is answered. The agent works on by itself, whatever becomes of a connection."""
        (self.keys / "known_hosts").write_text(f"ramdisk {self.public_key('ramdisk')}\n")
        command = ["ssh", "-T", "-F", "/dev/null", "-i", str(self.keys / "client"), "-p", self.port, "-l", "root"]
        command += [f"-o{option}" for option in (*SSH_OPTIONS, f'UserKnownHostsFile="{self.keys}/known_hosts"')]
        order = {"action": action, "disks": self.disks, **self.identity, **details}
        patience, first_heard, last_heard = self.given["boot_timeout"], None, time.monotonic()
        while True:
            done = self.call([*command, self.name, "order"], json.dumps({**order, "time": time.time()}) + "\n")
            now = time.monotonic()
            if done.returncode == 0:
                first_heard, last_heard = first_heard or now, now
                if done.stdout:
                    answer = json.loads(done.stdout)
                    if "failure" in answer:
                        raise Failure(answer["failure"])
                    return answer
            elif "Host key verification failed" in done.stderr:
                raise Failure(
                    "Another system than this job's ramdisk answers at the host's address. "
                    "The host may have ignored the boot override."
                )
            if first_heard is None and now - last_heard > patience:
                raise Failure(f"The host did not boot this job's ramdisk in {patience} seconds. No disk was touched.")
            if now - last_heard > patience:
                raise Failure(f"The ramdisk has not answered for {patience} seconds.")
            if first_heard and now - first_heard > self.given["work_timeout"]:
                raise Failure(f"The {action} has not ended after {self.given['work_timeout']} seconds.")
            time.sleep(PAUSE_SECONDS)

    def check(self) -> Json:
        return {}

    def wipe(self) -> Json:
        answer = self.order("wipe", {"allow_weaker_erase": self.given["allow_weaker_erase"]})
        return {"changed": True, "receipt": {**self.proven_serial(), "disks": answer["disks"]}}

    def install(self) -> Json:
        request, ca_file = self.given["request"], self.given["ca_file"]
        subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-C", "", "-f", self.keys / "system"], check=True)
        host_key = {"ecdsa_private": (self.keys / "system").read_text(), "ecdsa_public": self.public_key("system")}
        meta = {
            "instance-id": str(uuid.uuid4()),
            "local-hostname": request["hostname"],
            "public-keys": request["keys_to_authorize"],
        }
        # JSON is YAML. Our settings go in vendor-data, so that the tenant's user-data arrives as it was written.
        seed = {
            "meta-data": json.dumps(meta, ensure_ascii=False),
            "vendor-data": f"#cloud-config\n{json.dumps({'ssh_keys': host_key})}\n",
            "user-data": request["user_data"] or "#cloud-config\n{}\n",
        }
        authority = Path(ca_file).read_text(encoding="ascii", errors="ignore") if ca_file else ""
        self.order("install", {"image": request["image"], "seed": seed, "authority": authority})
        return {"changed": True}

    def await_system(self) -> Json:
        request, key = self.given["request"], self.public_key("system")
        deadline = time.monotonic() + self.given["boot_timeout"]
        while key not in self.call(["ssh-keyscan", "-T", "15", "-t", "ecdsa", "-p", self.port, self.name]).stdout:
            if time.monotonic() > deadline:
                raise Failure(
                    f"The installed system did not answer on SSH in {self.given['boot_timeout']} seconds. "
                    "userData must leave its network, its SSH server and its host key as they are."
                )
            time.sleep(PAUSE_SECONDS)
        digest = base64.b64encode(hashlib.sha256(base64.b64decode(key.split()[1])).digest()).decode().rstrip("=")
        access = {"address": self.address, "hostname": request["hostname"], "hostKey": f"SHA256:{digest}"}
        user = {"user": str(request["image"]["user"])} if request["image"].get("user") else {}
        return {"receipt": {**self.proven_serial(), **access, **user}}

    def proven_serial(self) -> Json:
        return {"serial": self.identity["serial"]} if self.identity["serial"] else {}


STEPS = {"check": Host.check, "wipe": Host.wipe, "install": Host.install, "await_system": Host.await_system}


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"choices": list(STEPS), "required": True},
            "host": {"type": "dict", "required": True},
            "keys": {"type": "str", "default": ""},
            "request": {"type": "dict"},
            "ca_file": {"type": "str"},
            "allow_weaker_erase": {"type": "bool", "default": False},
            "boot_timeout": {"type": "int", "default": 20 * 60},
            "work_timeout": {"type": "int", "default": 72 * 3600},
        }
    )
    run(module, lambda given: STEPS[given["step"]](Host(given)))


if __name__ == "__main__":
    main()
