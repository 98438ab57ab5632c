"""The UEFI boot entries, which outlive the disks' contents."""

import re
from pathlib import Path

from .system import Failure, log, run


def reset(disk: Path | None = None, partition: int = 0) -> None:
    """Removes the entries that name a file on a disk, and adds one for the given EFI system partition.

    A failure is only logged: most firmware finds the loader by itself, and the wait for SSH shows whether it did.
    """
    if not Path("/sys/firmware/efi").exists():
        return
    try:
        for number in re.findall(
            r"^Boot([0-9A-F]{4}).*\bHD\(.*\.efi", run("efibootmgr", "-v"), re.MULTILINE | re.IGNORECASE
        ):
            run("efibootmgr", "--delete-bootnum", "--bootnum", number)
        if disk:
            place = ["--disk", disk, "--part", partition, "--loader", r"\EFI\BOOT\BOOTX64.EFI"]
            run("efibootmgr", "--create", "--label", "hostleased", *place)
    except Failure:
        log("The boot entries could not be reset.")
