"""Waits for the one order of this boot, carries it out, and leaves the answer for take-order."""

import json
import sys
import time
import traceback
from pathlib import Path

from . import boot_entries, erase, machine
from .system import Failure, Json, log

ORDER, ANSWER = Path("/run/order"), Path("/run/answer")


def is_in_ramdisk() -> bool:
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    root_types = [mount[2] for mount in mounts if mount[1] == "/"]
    return root_types == ["rootfs"] and "hostleased.ramdisk" in Path("/proc/cmdline").read_text().split()


def carry_out(order: Json) -> Json:
    machine.check_identity(order["serial"], order["uuid"])
    disks = machine.await_disks(order["disks"])
    if order["action"] == "install":
        # Imported late: its HTTP client is slow to load, and a wipe needs none.
        from . import install

        # A tenant can set the hardware clock, and certificates are checked against it.
        time.clock_settime(time.CLOCK_REALTIME, order["time"])
        install.install(disks[0], order)
        return {}
    erased = erase.erase_all(disks, order["allow_weaker_erase"])
    boot_entries.reset()
    return {"disks": erased}


def main() -> None:
    if not is_in_ramdisk():
        sys.exit("The agent erases disks, so it runs only in its own ramdisk.")
    log("Waiting for an order.")
    while not (ORDER.exists() and Path("/run/drivers-loaded").exists()):
        time.sleep(0.2)
    try:
        answer = carry_out(json.loads(ORDER.read_bytes()))
    except Failure as failure:
        answer = {"failure": str(failure)}
    except Exception as error:  # noqa: BLE001
        log(traceback.format_exc())
        answer = {"failure": f"The ramdisk's agent failed ({type(error).__name__}). The host's console has more."}
    log(f"Finished: {answer}")
    draft = ANSWER.with_suffix(".draft")
    draft.write_text(json.dumps(answer))
    draft.rename(ANSWER)


if __name__ == "__main__":
    main()
