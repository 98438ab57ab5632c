"""Checks that this is the machine that the order means, with just the disks that it lists."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID

from .system import Failure, attribute, word

DMI, BLOCK = Path("/sys/class/dmi/id"), Path("/sys/block")
# Disks behind a controller may spin up one after another.
SLOW_DISK_SECONDS = 120
# No disk may come or go for this long, or a late one that is not listed would be missed.
SETTLE_SECONDS = 5


@dataclass
class Disk:
    serial: str
    # Several for an NVMe drive with several namespaces.
    devices: list[Path]


def size(device: Path) -> int:
    return int((BLOCK / device.name / "size").read_text()) * 512


def has_identity(shown: dict[str, str], serial: str, uuid: str) -> bool:
    # Dell's BMC shows one of the dotted parts of the board's serial.
    serials = [shown["product_serial"], shown["chassis_serial"], shown["board_serial"]]
    serials += shown["board_serial"].split(".")
    if serial and word(serial.encode()).lower() not in [each.lower() for each in serials]:
        return False
    # Firmware disagrees on the byte order of the first three fields.
    if uuid and shown["product_uuid"].lower().replace("-", "") not in (UUID(uuid).hex, UUID(uuid).bytes_le.hex()):
        return False
    return bool(serial or uuid)


def check_identity(serial: str, uuid: str) -> None:
    names = ("product_serial", "chassis_serial", "board_serial", "product_uuid")
    if not has_identity({name: word(attribute(DMI / name)) for name in names}, serial, uuid):
        raise Failure("The machine that booted has another serial or UUID than the host. No disk was touched.")


def find_disks(block: Path = BLOCK) -> list[Disk]:
    # By serial, then by WWID. One disk on two SAS paths has one WWID, and two volumes of a RAID card have two.
    found: dict[str, dict[str, list[Path]]] = {}
    for folder in sorted(block.iterdir()):
        # A hidden device is one path to an NVMe namespace.
        if not (folder / "device").exists() or word(attribute(folder / "hidden")) == "1":
            continue
        serial = word(attribute(folder / "serial") or attribute(folder / "device/serial"))
        serial = serial or word(attribute(folder / "device/vpd_pg80")[4:])
        is_nvme = folder.name.startswith("nvme")
        wwid = serial if is_nvme else word(attribute(folder / "device/wwid"))
        devices = found.setdefault(serial, {}).setdefault(wwid or folder.name, [])
        if is_nvme or not devices:
            devices.append(Path("/dev", folder.name))
    return [
        Disk(serial if serial and len(sharing) == 1 else wwid, devices)
        for serial, sharing in found.items()
        for wwid, devices in sharing.items()
    ]


def await_disks(listed: list[str]) -> list[Disk]:
    """The disks in the order of the list."""
    start = changed = time.monotonic()
    disks = find_disks()
    while True:
        present = Counter(disk.serial for disk in disks)
        unlisted, missing = present - Counter(listed), Counter(listed) - present
        now = time.monotonic()
        if now - start > SLOW_DISK_SECONDS or (now - changed > SETTLE_SECONDS and (unlisted or not missing)):
            break
        time.sleep(1)
        if (latest := find_disks()) != disks:
            disks, changed = latest, time.monotonic()
    problems = [f"has disks that are not listed ({' '.join(unlisted)})"] if unlisted else []
    problems += [f"lacks listed disks ({' '.join(missing)})"] if missing else []
    if problems:
        raise Failure(f"The host {', and '.join(problems)}. No disk was touched.")
    return sorted(disks, key=lambda disk: listed.index(disk.serial))
