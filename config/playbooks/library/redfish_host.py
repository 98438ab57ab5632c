"""An Ansible module that takes one step on one server through its Redfish BMC.

Ansible's `uri` cannot pin a certificate, and most BMCs have one that no CA has signed.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable

from ansible.module_utils.basic import AnsibleModule, env_fallback
from ansible.module_utils.redfish_boot import boot_once
from ansible.module_utils.redfish_client import (
    Bmc,
    Failure,
    Json,
    Refusal,
    field,
    link,
    noting,
    patiently,
    wait_until,
)
from ansible.module_utils.redfish_media import VirtualMedia


class Server:
    """Each step is safe to repeat, and returns whether it changed anything."""

    def __init__(self, bmc: Bmc) -> None:
        self.bmc = bmc
        self.path = bmc.url.path
        if self.path.strip("/").count("/") < 3:
            paths = bmc.members(link(bmc.get("/redfish/v1/"), "Systems"))
            if len(paths) != 1:
                raise Failure(f"The BMC lists {len(paths)} systems. End bmc_address with the path of the right one.")
            self.path = paths[0]
        self.system = bmc.get(self.path)

    def check_identity(self, serial: str | None, expected_uuid: str | None) -> None:
        serials = [str(self.system.get(key) or "").strip().lower() for key in ("SerialNumber", "SKU")]
        matches = not serial or serial.strip().lower() in serials
        if expected_uuid:
            try:
                expected = uuid.UUID(expected_uuid)
            except ValueError as error:
                raise Failure("bmc_uuid is not a UUID.") from error
            # Firmware disagrees on the byte order of the first three fields.
            shown = str(self.system.get("UUID")).lower().replace("-", "")
            matches = matches and shown in (expected.bytes.hex(), expected.bytes_le.hex())
        if not matches:
            raise Failure("The BMC belongs to another machine than bmc_serial or bmc_uuid gives.")

    def set_power(self, state: str, reset_type: str) -> bool:
        if self.system.get("PowerState") == state:
            return False
        action = field(self.system, "Actions", "#ComputerSystem.Reset", "target")
        if not action:
            raise Failure("The BMC offers no reset for this system.")
        refusals: list[Refusal] = []
        with noting(refusals):
            self.bmc.change(self.path, [{"ResetType": reset_type}], action)
        if refusals and self.bmc.get(self.path).get("PowerState") not in (state, f"Powering{state}"):
            raise refusals[0]
        wait_until(lambda: self.bmc.get(self.path).get("PowerState") == state, f"The host is not {state}")
        return True

    def eject(self) -> bool:
        return VirtualMedia(self.bmc, self.system).eject()

    def mount(self, image: str) -> bool:
        return VirtualMedia(self.bmc, self.system).mount(image)

    def boot_once(self, target: str | None = None) -> bool:
        boot_once(self.bmc, self.path, self.system, target)
        return True


STEPS: dict[str, Callable[[Server, Json], bool]] = {
    "power_off": lambda server, _: server.set_power("Off", "ForceOff"),
    "eject": lambda server, _: server.eject(),
    "mount": lambda server, given: server.mount(given["image"]),
    "boot_once": lambda server, given: server.boot_once(given["bmc"]["boot_target"]),
    "power_on": lambda server, _: server.set_power("On", "On"),
}


def run(given: Json) -> bool:
    if not given["username"] or not given["password"]:
        raise Failure("Give the template a credential that sets BMC_USERNAME and BMC_PASSWORD.")

    def take_step() -> bool:
        server = Server(bmc)
        server.check_identity(given["bmc"]["serial"], given["bmc"]["uuid"])
        return STEPS[given["step"]](server, given)

    try:
        bmc = Bmc(given["bmc"])
        with bmc.logged_in(given["username"], given["password"]):
            return patiently(take_step, retries=6)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # Ansible would show a traceback, with paths and values in it.
        raise Failure(f"The BMC's address or its reply is malformed ({type(error).__name__}).") from error


def main() -> None:
    settings: Json = {key: {"type": "str"} for key in ("serial", "uuid", "fingerprint", "ca_file", "boot_target")}
    settings |= {"address": {"type": "str", "required": True}, "insecure": {"type": "bool", "default": False}}
    module = AnsibleModule(
        argument_spec={
            "bmc": {"type": "dict", "required": True, "options": settings},
            "step": {"choices": list(STEPS), "required": True},
            "image": {"type": "str"},
            "username": {"type": "str", "fallback": (env_fallback, ["BMC_USERNAME"])},
            "password": {"type": "str", "fallback": (env_fallback, ["BMC_PASSWORD"]), "no_log": True},
        },
        required_if=[("step", "mount", ["image"])],
    )
    try:
        changed = run(module.params)
    except Failure as failure:
        module.fail_json(msg=str(failure))
    module.exit_json(changed=changed)


if __name__ == "__main__":
    main()
