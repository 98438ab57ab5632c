"""Where Dell's BMC departs from the standard."""

from __future__ import annotations

import re

from ansible.module_utils.redfish_client import (
    Bmc,
    Failure,
    Json,
    Refusal,
    field,
    last_part,
    link,
    managers_of,
    noting,
    wait_until,
)


class Idrac:
    """On most iDRAC firmware the standard `Cd` is the physical drive."""

    BOOT_ONCE = (("BootOnce", "Enabled"), ("FirstBootDevice", "VCD-DVD"))

    def __init__(self, bmc: Bmc, path: str) -> None:
        self.bmc, self.path, self.manager = bmc, path, bmc.get(path)
        # The model begins with the server's generation, as in "17G Monolithic".
        generation = re.match(r"\d+", self.manager.get("Model") or "")
        self.is_10_or_later = bool(generation and int(generation[0]) >= 17)
        version = self.manager.get("FirmwareVersion") or ""
        self.takes_standard_boot = version.startswith(("6.", "7.")) and not self.is_10_or_later

    def boot_once(self) -> None:
        """Sets Dell's own attributes: directly where it can, else by importing them, which takes a job."""
        refusals: list[Refusal] = []
        wanted = {f"ServerBoot.1.{name}": value for name, value in self.BOOT_ONCE}
        linked = map(link, field(self.manager, "Links", "Oem", "Dell", "DellAttributes") or [])
        if path := next((each for each in linked if last_part(each) == last_part(self.path)), ""):
            with noting(refusals):
                self.bmc.change(path, [{"Attributes": wanted}])
                return wait_until(lambda: self.shows(path, wanted), "The boot is not set")
        actions = field(self.manager, "Actions", "Oem") or {}
        for name, action in actions.items():
            if name.endswith(".ImportSystemConfiguration"):
                return self.import_boot(action["target"])
        if refusals:
            raise refusals[0]
        raise Failure("This iDRAC offers no way to boot from its virtual CD. Update its firmware.")

    def shows(self, path: str, wanted: dict[str, str]) -> bool:
        shown = self.bmc.get(path)
        return all(str(field(shown, "Attributes", name)).lower() == value.lower() for name, value in wanted.items())

    def import_boot(self, action: str) -> None:
        # The job fails on any white space between the elements.
        values = "".join(f'<Attribute Name="ServerBoot.1#{name}">{value}</Attribute>' for name, value in self.BOOT_ONCE)
        component = f'<Component FQDD="{last_part(self.path)}">{values}</Component>'
        profile = {"ImportBuffer": f"<SystemConfiguration>{component}</SystemConfiguration>"}
        bodies = [{**profile, "ShareParameters": {"Target": target}} for target in (["ALL"], "ALL")]
        if task := self.bmc.change(self.path, bodies, action):
            wait_until(lambda: self.bmc.has_finished(task), "The boot is not set")


def find_idrac(bmc: Bmc, system: Json) -> Idrac | None:
    is_dell = str(system.get("Manufacturer")).lower().startswith("dell")
    paths = [path for path in managers_of(system) if is_dell or "iDRAC" in path]
    # In a chassis, the enclosure has a manager too.
    return Idrac(bmc, min(paths, key=lambda path: "iDRAC" not in path)) if paths else None
