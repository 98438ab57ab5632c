"""Putting an image into a server's virtual CD, and taking images out."""

from __future__ import annotations

import functools
import re
from urllib.parse import urlsplit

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
    patiently,
    wait_until,
)
from ansible.module_utils.redfish_idrac import find_idrac

INSERT = "#VirtualMedia.InsertMedia"
# What some firmware demands beside an image, by the words that it complains in. Any credentials satisfy it.
DEMANDS: dict[str, Json] = {
    "TransferMethod": {"TransferMethod": "Stream"},
    "UserName|Password|parameter missing": {"UserName": "none", "Password": "none"},
}


class VirtualMedia:
    def __init__(self, bmc: Bmc, system: Json) -> None:
        self.bmc, self.system = bmc, system

    def drives_in(self, resource: Json) -> dict[str, Json]:
        try:
            paths = self.bmc.members(collection) if (collection := link(resource, "VirtualMedia")) else []
        except Refusal as refusal:
            # Firmware that has moved its drives may keep the old link.
            if refusal.status == 404:
                return {}
            raise
        return {path: self.bmc.get(path) for path in paths}

    def drives(self) -> list[dict[str, Json]]:
        """The system's own virtual drives, then those of each manager that serves no other system."""
        groups = [self.drives_in(self.system)]
        refusals: list[Refusal] = []
        for path in managers_of(self.system):
            with noting(refusals):
                manager = self.bmc.get(path)
                if len(field(manager, "Links", "ManagerForServers") or []) <= 1:
                    groups.append(self.drives_in(manager))
        # The manager of a GPU baseboard cannot be read while its host is off, but it has no drives either.
        if refusals and not any(groups):
            raise refusals[0]
        return groups

    def empty(self, path: str, drive: Json) -> None:
        action = field(drive, "Actions", "#VirtualMedia.EjectMedia", "target") or ""
        bodies: list[Json] = [{}] if action else [{"Image": None, "Inserted": False}, {"Image": None}]
        refusals: list[Refusal] = []
        with noting(refusals):
            self.bmc.change(path, bodies, action)
        # One drive can be listed under both the system and its manager, and refuses a second eject.
        if refusals and self.bmc.get(path).get("Inserted"):
            raise refusals[0]
        wait_until(lambda: not self.bmc.get(path).get("Inserted"), "The image is still mounted")

    def eject(self) -> bool:
        loaded = {path: drive for group in self.drives() for path, drive in group.items() if drive.get("Inserted")}
        for path, drive in loaded.items():
            self.empty(path, drive)
        return bool(loaded)

    def offer(self, path: str, action: str, image: str) -> str:
        """Asks an empty drive to take the image, in each form that some firmware wants. Returns any task."""
        flags: list[Json] = [{"Inserted": True, "WriteProtected": True}, *([] if action else [{"Inserted": True}]), {}]
        protocols: list[Json] = [{}, {"TransferProtocolType": urlsplit(image).scheme.upper()}]
        needed: Json = {"Image": image}
        while True:
            refusals: list[Refusal] = []
            with noting(refusals):
                bodies = [needed | flag | protocol for protocol in protocols for flag in flags]
                return self.bmc.change(path, bodies, action)
            # Some firmware mounts the image, and reports an error all the same.
            if self.bmc.get(path).get("Inserted"):
                return ""
            demands = [extra for words, extra in DEMANDS.items() if re.search(words, refusals[0].words)]
            missing = {name: value for extra in demands for name, value in extra.items() if name not in needed}
            if not missing:
                raise refusals[0]
            needed |= missing

    def insert(self, path: str, image: str) -> None:
        drive = self.bmc.get(path)
        # Even this very image is ejected first: a drive may go on showing one that has gone.
        if drive.get("Inserted") or drive.get("Image"):
            self.empty(path, drive)
        task = self.offer(path, field(drive, "Actions", INSERT, "target") or "", image)

        def is_mounted() -> bool:
            if self.bmc.get(path).get("Inserted"):
                return True
            if task:
                self.bmc.has_finished(task)
            return False

        wait_until(is_mounted, "The image is not mounted")

    def optical_drives(self) -> list[str]:
        """The drives to try, best first, in whatever order the BMC lists them."""
        idrac = find_idrac(self.bmc, self.system)
        for group in self.drives():
            paths = [path for path, drive in group.items() if {"CD", "DVD"} & set(drive.get("MediaTypes") or [])]
            if idrac and idrac.is_10_or_later:
                # Its other drive takes an image too, but is never booted.
                paths = [path for path in paths if last_part(path) == "1"]
            if paths:
                # Beside drives with an action, one without is usually the remote console's own.
                return sorted(paths, key=lambda at: (not field(group[at], "Actions", INSERT), at))
        raise Failure("The BMC offers no virtual CD or DVD for this system. It may need a licence.")

    def mount(self, image: str) -> bool:
        refusals: list[Refusal] = []
        for path in self.optical_drives():
            with noting(refusals):
                # An eject may still be under way.
                patiently(functools.partial(self.insert, path, image), retries=3)
                return True
        raise Failure(
            f"No virtual drive took the image. {refusals[0]} Check that the BMC can reach the image's server."
        )
