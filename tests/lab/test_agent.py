"""Runs in_guest.py where alone the agent's code may run: in the ramdisk, in a guest."""

import subprocess
import unittest
from pathlib import Path

from . import site
from .playbook_modules import load
from .support import eventually, prepared


class Agent(unittest.TestCase):
    def test_its_parts_in_a_guest(self) -> None:
        job_iso = load("job_iso")
        with site.running(first_disk_mib=31) as lab:
            key, iso = lab.folder / "key", lab.folder / "tests.iso"
            subprocess.run(["ssh-keygen", "-q", "-t", "ecdsa", "-N", "", "-f", key], check=True)
            files = {"job_host_key": key.read_bytes(), "agent.py": Path(__file__).with_name("in_guest.py").read_bytes()}
            iso.write_bytes(job_iso.fill_slot((prepared("ramdisk") / "ramdisk.iso").read_bytes(), files))
            lab.server.firmware = "uefi"
            lab.server.power_on(iso)
            eventually("a verdict", lambda: "Verdict: " in lab.server.screen() or not lab.server.is_on())
            lab.server.power_off()
            self.assertTrue("Verdict: p" in lab.server.screen(), lab.server.screen())
