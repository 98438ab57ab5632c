"""Tests of the agent's parts on the guest's disks. test_agent.py boots it in the ramdisk, in the agent's place."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# As /agent.py, this file hides the real one.
assert __file__ == "/agent.py"
sys.path.remove("/")
from agent import ata, erase, install, machine, nvme
from agent.system import MIB, Failure, log, run

SERIALS = ["VIRTIO0", "NVME1", "SATA2"]
UUID, SWAPPED = "27946b59-9e44-4fa7-8e91-f3527a1ef094", "596B9427-449E-A74F-8E91-F3527A1EF094"


@contextmanager
def fails(words: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        assert words in str(failure) and "/" not in str(failure), failure
    else:
        raise AssertionError(f"No failure with {words!r}")


@contextmanager
def replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    yield
    setattr(module, name, original)


def test_it_runs_only_in_its_ramdisk() -> None:
    Path("/tmp/cmdline").write_text("root=/dev/sda1")
    run("mount", "--bind", "/tmp/cmdline", "/proc/cmdline")
    done = subprocess.run(["python3", "-Sm", "agent"], cwd="/tmp", check=False, capture_output=True, timeout=600)
    run("umount", "/proc/cmdline")
    assert done.returncode == 1 and b"only in its own ramdisk" in done.stderr, done


def test_identity() -> None:
    for serial, uuid in [("", UUID), ("", SWAPPED), ("lab-serial", ""), ("LAB-SERIAL", UUID)]:
        machine.check_identity(serial, uuid)
    for serial, uuid in [("", ""), ("OTHER", UUID), ("LAB-SERIAL", UUID.replace("2", "3")), ("LAB", "")]:
        with fails("another serial or UUID"):
            machine.check_identity(serial, uuid)
    dell = {"product_serial": "7XK2M13", "chassis_serial": "", "board_serial": ".7XK2M13.CN7792.", "product_uuid": ""}
    assert machine.has_identity(dell, "CN7792", "")


def test_a_missing_disk_is_refused() -> None:
    with replaced(machine, "SLOW_DISK_SECONDS", 0), fails("lacks listed disks (GONE)"):
        machine.await_disks([*SERIALS, "GONE"])


def test_paths_namespaces_and_volumes_that_share_a_serial() -> None:
    block = Path("/tmp/block")
    shown = {"sda": "SAS naa.1", "sdb": "SAS naa.1", "sdc": "RAID naa.2", "sdd": "RAID naa.3", "sde": " "}
    for name, text in (shown | {"nvme0n1": "SSD a", "nvme0n2": "SSD b"}).items():
        (block / name / "device").mkdir(parents=True)
        for file, value in zip(("serial", "wwid"), text.split(" "), strict=True):
            (block / name / "device" / file).write_text(value)
    found = {disk.serial: [device.name for device in disk.devices] for disk in machine.find_disks(block)}
    assert found == {"SSD": ["nvme0n1", "nvme0n2"], "SAS": ["sda"], "naa.2": ["sdc"], "naa.3": ["sdd"], "sde": ["sde"]}


def test_the_best_method_comes_first() -> None:
    def best(sanicap: int, oacs: int, fna: int) -> list[str]:
        return list(nvme.methods({"sanicap": sanicap, "oacs": oacs, "fna": fna}))[:1]

    assert best(3, 2, 4) + best(2, 2, 4) == ["nvme-sanitize-crypto", "nvme-sanitize-block"]
    assert best(0, 2, 4) + best(0, 2, 0) + best(0, 0, 4) == ["nvme-format-crypto", "nvme-format"]
    words = ata.identify(SATA)
    assert (words[0], ata.methods(words)) == (0x40, {})
    words[59], words[128] = 0xB000, 0x21
    assert list(ata.methods(words)) == ["ata-sanitize-crypto", "ata-sanitize-block", "ata-enhanced-erase", "ata-erase"]
    words[59], words[128] = 0, 0x29
    assert ata.methods(words) == {}


def test_an_erase_that_only_claims_success_is_caught() -> None:
    with replaced(ata, "prepare", lambda _: {"discard": lambda disk: run("blkdiscard", disk.devices[0])}):
        with fails("SATA2 was not erased. discard: It reported success, but kept its data."):
            erase.erase_all([NVME, SATA], allow_weaker=False)
        assert erase.erase_all([SATA], allow_weaker=True)[0]["method"] == "zeros"
    run("dd", "if=/dev/urandom", f"of={SATA.devices[0]}", "bs=512", "seek=67583", "count=1", "conv=fsync")
    with replaced(erase.fcntl, "ioctl", lambda *_: 0), fails("more than zeros"):
        erase.write_zeros(SATA)


def test_disks_are_erased_at_the_same_time() -> None:
    all_begun = threading.Barrier(3, timeout=60)
    with replaced(erase, "erase_by", lambda *_: all_begun.wait()):
        assert len(erase.erase_all([VIRTIO, NVME, SATA], allow_weaker=False)) == 3


def image(table: str, format: str, mib: int = 4) -> dict[str, Any]:
    raw, file = Path("/tmp/disk"), Path("/tmp/converted")
    raw.write_bytes(b"boot code")
    os.truncate(raw, mib * MIB)
    run("sfdisk", raw, given=f"label: {table}\nstart=2048, size=2048, type=uefi\n")
    run("qemu-img", "convert", "-O", format, raw, file)
    source = {"url": file.as_uri(), "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
    return {"image": source, "authority": "", "seed": {"user-data": f"Grüße, {table}"}}


def test_an_image_gets_a_seed_and_the_only_boot_entry() -> None:
    for disk, table, format in [(VIRTIO, "dos", "raw"), (NVME, "gpt", "qcow2"), (NVME, "gpt", "raw")]:
        install.install(disk, image(table, format))
        assert run("head", "-c", 9, disk.devices[0]) == "boot code"
        seed = json.loads(run("sfdisk", "--json", disk.devices[0]))["partitiontable"]["partitions"][1]["node"]
        run("mount", "-t", "vfat", seed, "/mnt")
        assert Path("/mnt/user-data").read_text(encoding="utf-8") == f"Grüße, {table}"
        run("umount", "/mnt")
        assert run("efibootmgr").count("hostleased") == 1


def test_a_bad_image_is_named_and_never_boots() -> None:
    for format in ("raw", "qcow2"):
        order = image("gpt", format)
        order["image"]["sha256"] = "0" * 64
        with fails("SHA-256"):
            install.install(SATA, order)
        assert "boot code" not in run("head", "-c", 9, SATA.devices[0])
        with fails("larger than"):
            install.install(SATA, image("gpt", format, mib=24))
    order["image"]["url"] = "http://10.0.2.100/missing"
    with fails("HTTP 404"):
        install.install(SATA, order)


try:
    while not Path("/run/drivers-loaded").exists():
        time.sleep(0.2)
    VIRTIO, NVME, SATA = machine.await_disks(SERIALS)
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            log(name)
            test()
    log("Verdict: passed.")
except Exception:  # noqa: BLE001
    log(f"{traceback.format_exc()}Verdict: failed.")
