"""Erases disks in parallel, and believes only what it reads back."""

import fcntl
import mmap
import os
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from . import ata, nvme
from .machine import Disk, size
from .system import MIB, Failure, Json, log

BLKZEROOUT = 0x127F
BLOCK = 4096
CANARIES = 256
CHUNK = 4 * MIB


@contextmanager
def opened(device: Path) -> Iterator[int]:
    """Past the kernel's cache, so that every read comes from the disk. Buffers must be aligned, as mmap's are."""
    descriptor = os.open(device, os.O_RDWR | os.O_DIRECT)
    try:
        yield descriptor
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read(descriptor: int, buffer: mmap.mmap, offset: int) -> bytes:
    return buffer[: os.preadv(descriptor, [buffer], offset)]


def canary_offsets(device: Path) -> list[int]:
    last = size(device) // BLOCK - 1
    if last < 0:
        raise Failure("It shows no capacity.")
    return sorted({last * index // (CANARIES - 1) * BLOCK for index in range(CANARIES)})


def plant(device: Path, canary: bytes) -> None:
    with opened(device) as descriptor, mmap.mmap(-1, BLOCK) as buffer:
        buffer[:] = canary
        for offset in canary_offsets(device):
            os.pwrite(descriptor, buffer, offset)


def survivors(device: Path, canary: bytes) -> list[bool]:
    with opened(device) as descriptor, mmap.mmap(-1, BLOCK) as buffer:
        return [read(descriptor, buffer, offset) == canary for offset in canary_offsets(device)]


def write_zeros(disk: Disk) -> None:
    zeros = bytes(CHUNK)
    for device in disk.devices:
        end = size(device)
        with opened(device) as descriptor:
            fcntl.ioctl(descriptor, BLKZEROOUT, struct.pack("QQ", 0, end))
        with opened(device) as descriptor, mmap.mmap(-1, CHUNK) as buffer:
            for offset in range(0, end, CHUNK):
                if read(descriptor, buffer, offset) != zeros[: end - offset]:
                    raise Failure("It reads back more than zeros.")


def erase_by(disk: Disk, method: Callable[[Disk], None]) -> None:
    """After a crypto erase a disk may read as noise, so the test is that what was just written has gone."""
    canary = os.urandom(BLOCK)
    for device in disk.devices:
        plant(device, canary)
        if not all(survivors(device, canary)):
            raise Failure("It does not keep what is written to it.")
    method(disk)
    if any(any(survivors(device, canary)) for device in disk.devices):
        raise Failure("It reported success, but kept its data.")


def erase(disk: Disk, allow_weaker: bool) -> Json:
    offered = nvme.prepare(disk) if disk.devices[0].name.startswith("nvme") else ata.prepare(disk)
    methods = [*offered.items(), ("zeros", write_zeros)]
    problems = []
    for name, method in methods if allow_weaker else methods[:1]:
        log(f"Erasing {disk.serial} by {name}.")
        try:
            erase_by(disk, method)
            return {"serial": disk.serial, "bytes": sum(map(size, disk.devices)), "method": name}
        except (Failure, OSError) as error:
            problems.append(f"{name}: {describe(error)}")
    raise Failure(" ".join(problems))


def describe(error: BaseException) -> str:
    return f"{error.strerror}." if isinstance(error, OSError) else str(error)


def erase_all(disks: list[Disk], allow_weaker: bool) -> list[Json]:
    with ThreadPoolExecutor(len(disks)) as pool:
        erasures = [pool.submit(erase, disk, allow_weaker) for disk in disks]
    problems = [
        f"The disk {disk.serial} was not erased. {describe(error)}"
        for disk, erasure in zip(disks, erasures, strict=True)
        if isinstance(error := erasure.exception(), Failure | OSError)
    ]
    if problems:
        raise Failure(" ".join(problems))
    return [erasure.result() for erasure in erasures]
