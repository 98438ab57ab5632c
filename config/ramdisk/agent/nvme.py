"""The ways in which an NVMe drive erases itself. Field names and codes are those of the NVMe base specification."""

import json
import struct
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .machine import Disk
from .system import Failure, Json, run

SANITIZED, SANITIZING, SANITIZED_AND_DEALLOCATED = 1, 2, 4
MANAGES_NAMESPACES = 1 << 3


def fetch(disk: Disk, length: int, *options: str) -> bytes:
    """The raw reply to an admin command: nvme-cli's own rendering changes between releases."""
    with tempfile.NamedTemporaryFile() as reply:
        command = ["admin-passthru", disk.devices[0], "--read", f"--data-len={length}", f"--input-file={reply.name}"]
        run("nvme", *command, *options)
        data = Path(reply.name).read_bytes()
    if len(data) != length:
        raise Failure("It does not describe itself.")
    return data


def await_sanitize(disk: Disk) -> int:
    """The status of the last sanitize, once none is running. The job's own deadline bounds the wait."""
    while True:
        log_page = fetch(disk, 512, "--opcode=0x02", "--namespace-id=0xffffffff", "--cdw10=0x007f0081")
        if (status := log_page[2] & 7) != SANITIZING:
            return status
        time.sleep(5)


def sanitize(action: int, disk: Disk) -> None:
    # With --ause, a drive whose sanitize has failed can be brought back.
    run("nvme", "sanitize", disk.devices[0], f"--sanact={action}", "--ause")
    if await_sanitize(disk) not in (SANITIZED, SANITIZED_AND_DEALLOCATED):
        raise Failure("The drive reports that it failed.")


def format_namespaces(setting: int, disk: Disk) -> None:
    for device in disk.devices:
        run("nvme", "format", device, f"--ses={setting}", "--force", f"--timeout={24 * 3600 * 1000}")


def methods(controller: Json) -> dict[str, Callable[[Disk], None]]:
    """Best first. A sanitize also clears caches and spare blocks."""
    formats = controller["oacs"] & 2
    offers = [
        ("nvme-sanitize-crypto", controller["sanicap"] & 1, partial(sanitize, 4)),
        ("nvme-sanitize-block", controller["sanicap"] & 2, partial(sanitize, 2)),
        ("nvme-format-crypto", formats and controller["fna"] & 4, partial(format_namespaces, 2)),
        ("nvme-format", formats, partial(format_namespaces, 1)),
    ]
    return {name: method for name, offered, method in offers if offered}


def prepare(disk: Disk) -> dict[str, Callable[[Disk], None]]:
    controller = json.loads(run("nvme", "id-ctrl", disk.devices[0], "--output-format=json"))
    if controller["sanicap"] & 7:
        # One that an earlier job began goes on through a power cut, and blocks all writes.
        await_sanitize(disk)
    if controller["oacs"] & MANAGES_NAMESPACES:
        allocated = struct.unpack("<1024I", fetch(disk, 4096, "--opcode=0x06", "--cdw10=0x10"))
        if sum(map(bool, allocated)) > len(disk.devices):
            raise Failure("It has a detached namespace, which cannot be read back. Attach or delete it.")
    return methods(controller)
