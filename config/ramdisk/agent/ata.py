"""The ways in which a SATA disk erases itself. Word and bit numbers are those of ATA's IDENTIFY DEVICE."""

import re
import time
from collections.abc import Callable
from functools import partial

from .machine import BLOCK, Disk
from .system import Failure, attribute, run, word

# A power cut in mid-erase leaves the disk locked with it, so it is fixed and documented.
PASSWORD = "hostleased"
SECURITY, SANITIZE = 128, 59
SUPPORTED, ENABLED, LOCKED, FROZEN, ENHANCED = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5
SANITIZES, CRYPTO_SCRAMBLE, BLOCK_ERASE = 1 << 12, 1 << 13, 1 << 15


def hdparm(disk: Disk, *options: str) -> str:
    return run("hdparm", *options, disk.devices[0])


def identify(disk: Disk) -> list[int]:
    lines = re.findall(r"^(?:[0-9a-f]{4} ?){8}$", hdparm(disk, "--Istdout"), re.MULTILINE)
    if len(lines) != 32:
        raise Failure("It does not describe itself.")
    return [int(each, 16) for line in lines for each in line.split()]


def await_sanitize(disk: Disk) -> str:
    while "In Process" in (status := hdparm(disk, "--sanitize-status")):
        time.sleep(5)
    return status


def sanitize(option: str, disk: Disk) -> None:
    hdparm(disk, "--yes-i-know-what-i-am-doing", option)
    if "Completed Without Error" not in await_sanitize(disk):
        raise Failure("The disk reports that it failed.")


def secure_erase(option: str, disk: Disk) -> None:
    hdparm(disk, "--security-set-pass", PASSWORD)
    try:
        hdparm(disk, option, PASSWORD)
    finally:
        remove_password(disk)


def remove_password(disk: Disk) -> None:
    security = identify(disk)[SECURITY]
    try:
        if security & LOCKED:
            hdparm(disk, "--security-unlock", PASSWORD)
        if security & ENABLED:
            hdparm(disk, "--security-disable", PASSWORD)
    except Failure as failure:
        raise Failure("It has an ATA password that cannot be removed.") from failure


def methods(words: list[int]) -> dict[str, Callable[[Disk], None]]:
    """Best first. Most firmware freezes the security commands at boot, which leaves sanitize."""
    sanitizes = words[SANITIZE] & SANITIZES
    erases = words[SECURITY] & (SUPPORTED | FROZEN) == SUPPORTED
    offers = [
        ("ata-sanitize-crypto", sanitizes and words[SANITIZE] & CRYPTO_SCRAMBLE, sanitize, "sanitize-crypto-scramble"),
        ("ata-sanitize-block", sanitizes and words[SANITIZE] & BLOCK_ERASE, sanitize, "sanitize-block-erase"),
        ("ata-enhanced-erase", erases and words[SECURITY] & ENHANCED, secure_erase, "security-erase-enhanced"),
        ("ata-erase", erases, secure_erase, "security-erase"),
    ]
    return {name: partial(method, f"--{option}") for name, offered, method, option in offers if offered}


def prepare(disk: Disk) -> dict[str, Callable[[Disk], None]]:
    if word(attribute(BLOCK / disk.devices[0].name / "device/vendor")) != "ATA":
        return {}
    try:
        words = identify(disk)
    except Failure:
        # Some controllers pass no ATA commands on.
        return {}
    # A sanitize that an earlier job began goes on through a power cut, and blocks all writes.
    if words[SANITIZE] & SANITIZES and "Sanitize Frozen" in await_sanitize(disk):
        words[SANITIZE] = 0
    remove_password(disk)
    return methods(words)
