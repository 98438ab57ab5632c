"""Writes a cloud image to a disk, and adds the partition from which cloud-init reads the tenant's settings."""

import hashlib
import http.client
import json
import os
import shutil
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from . import boot_entries
from .machine import BLOCK, Disk, size
from .system import MIB, Failure, Json, attribute, log, run, word

QCOW2_MAGIC = b"QFI\xfb"
EFI_SYSTEM_TYPES = ("C12A7328-F81F-11D2-BA4B-00A0C93EC93B", "ef")
SEED_BYTES = 8 * MIB
# The seed partition, and the copy of the partition table behind it.
RESERVED_BYTES = SEED_BYTES + 2 * MIB
TOO_LARGE = "The image is larger than the host's first disk."


def download(url: str, sha256: str, authority: str) -> Iterator[bytes]:
    """Yields the file a MiB at a time, and fails at the end if its checksum is wrong."""
    tls = None
    if url.startswith("https:"):
        tls = ssl.create_default_context(cafile=None if authority else "/etc/roots.pem", cadata=authority or None)
    digest = hashlib.sha256()
    try:
        with urllib.request.urlopen(url, timeout=120, context=tls) as reply:
            while chunk := reply.read(MIB):
                digest.update(chunk)
                yield chunk
    except urllib.error.HTTPError as error:
        raise Failure(f"The image's server answered with HTTP {error.code}.") from error
    except (OSError, http.client.HTTPException) as error:
        log(f"The download failed: {error}")
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise Failure(f"The host cannot download the image ({type(cause).__name__}).") from error
    if digest.hexdigest() != sha256.lower():
        raise Failure("The image's SHA-256 is not the one in the site's catalogue.")


def clear_tables(device: Path) -> None:
    with device.open("r+b") as disk:
        disk.write(bytes(MIB))
        disk.seek(-RESERVED_BYTES, os.SEEK_END)
        disk.write(bytes(RESERVED_BYTES))
        disk.flush()
        os.fsync(disk.fileno())


def write_raw(device: Path, head: bytes, rest: Iterator[bytes]) -> None:
    """The head, which has the partition table, is written last: an image with a wrong checksum never boots."""
    clear_tables(device)
    room = size(device) - RESERVED_BYTES
    with device.open("r+b") as disk:
        disk.seek(len(head))
        for chunk in rest:
            if disk.tell() + len(chunk) > room:
                raise Failure(TOO_LARGE)
            disk.write(chunk)
        disk.seek(0)
        disk.write(head)
        disk.flush()
        os.fsync(disk.fileno())


def write_qcow2(device: Path, head: bytes, rest: Iterator[bytes]) -> None:
    if int.from_bytes(head[24:32], "big") > size(device) - RESERVED_BYTES:
        raise Failure(TOO_LARGE)
    copy = Path("/tmp/image")
    with copy.open("wb") as file:
        file.write(head)
        for chunk in rest:
            if shutil.disk_usage(copy).free < 2 * MIB:
                raise Failure("A qcow2 image must fit in the host's memory, and this one does not.")
            file.write(chunk)
    clear_tables(device)
    run("qemu-img", "convert", "-n", "-t", "none", "-f", "qcow2", "-O", "raw", copy, device)
    copy.unlink()


def partition_table(device: Path) -> Json:
    try:
        return json.loads(run("sfdisk", "--json", device))["partitiontable"]
    except Failure as failure:
        raise Failure("The image has no partition table. It must be a whole disk, raw or qcow2.") from failure


def add_seed(device: Path, files: dict[str, str]) -> None:
    """At the end of the disk, so that the root partition can grow up to it."""
    end, kind = size(device), "EBD0A0A2-B9E5-4433-87C0-68B6B72699C7"
    if partition_table(device)["label"] == "gpt":
        run("sfdisk", "--relocate", "gpt-bak-std", device)
    else:
        end, kind = min(end, 512 << 32), "e"
    start = (end // MIB * MIB - MIB - SEED_BYTES) // 512
    run("sfdisk", "--append", device, given=f"start={start}, size={SEED_BYTES // 512}, type={kind}\n")
    (node,) = [each["node"] for each in partition_table(device)["partitions"] if each["start"] == start]
    run("mkfs.fat", "-n", "CIDATA", node)
    run("mount", "-t", "vfat", node, "/mnt")
    for name, text in files.items():
        Path("/mnt", name).write_text(text, encoding="utf-8")
    run("umount", "/mnt")


def network_settings() -> dict[str, str]:
    """DHCP on the port that the order came through. By itself cloud-init takes the first, which may have no cable."""
    if not (mac := word(attribute(Path("/run/mac")))):
        return {}
    port = {"match": {"macaddress": mac}, "set-name": "lan0", "dhcp4": True, "dhcp-identifier": "mac"}
    return {"network-config": json.dumps({"version": 2, "ethernets": {"lan0": port}})}


def install(disk: Disk, order: Json) -> None:
    device = disk.devices[0]
    if int((BLOCK / device.name / "queue/logical_block_size").read_text()) != 512:
        raise Failure("Cloud images need a disk with 512-byte sectors, and the host's first disk has larger ones.")
    log(f"Writing the image to {disk.serial}.")
    chunks = download(order["image"]["url"], order["image"]["sha256"], order["authority"])
    head = next(chunks, b"")
    (write_qcow2 if head.startswith(QCOW2_MAGIC) else write_raw)(device, head, chunks)
    add_seed(device, order["seed"] | network_settings())
    for partition in partition_table(device)["partitions"]:
        if partition["type"] in EFI_SYSTEM_TYPES:
            boot_entries.reset(device, int(partition["node"].removeprefix(str(device)).removeprefix("p")))
            break
    with device.open("r+b") as file:
        os.fsync(file.fileno())
