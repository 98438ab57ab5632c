"""The daemon, Ansible and the ramdisk end a lease. Three wrong machines are refused, and the right one is wiped."""

import json
import unittest
from pathlib import Path

from . import server, site
from .daemon import LEASE, Daemon
from .playbook_modules import load
from .support import Json, eventually, prepared

MARKER = "a-secret-of-the-tenant"


def iso_of_another_job(folder: Path) -> Path:
    iso = folder / "another-job.iso"
    iso.write_bytes(load("job_iso").personalize((prepared("ramdisk") / "ramdisk.iso").read_bytes(), folder))
    return iso


class Wipe(unittest.TestCase):
    def refused(self, words: str) -> None:
        job = self.daemon.aap.run_next_job(self.site.variables)
        self.assertEqual((job["status"], job["artifacts"]), ("failed", {}))
        told = job["events"][-1]["event_data"]["res"]["msg"]
        self.assertIn(words, told, self.server.screen())
        self.assertEqual({serial: file.read_bytes() for serial, file in self.server.disks.items()}, self.contents)
        self.assert_parked()
        eventually("the daemon to pass the cause on", lambda: words in json.dumps(self.daemon.explained()), 300)
        for secret in (self.site.bmc.url, self.site.web_url, str(self.site.folder), server.PASSWORD):
            self.assertNotIn(secret, told)

    def assert_parked(self) -> None:
        self.assertFalse(self.server.is_on())
        self.assertEqual(list(self.site.uploads.iterdir()), [])

    def lease_with_the_released_variables(self) -> None:
        installer = self.site.folder / "www/installer.iso"
        installer.write_bytes(bytes(1 << 20))
        self.daemon.apply("rhel9", {"imageURL": f"{self.site.web_url}/{installer.name}"})
        job = self.daemon.aap.run_next_job({"image_folders": [self.site.web_url]})
        self.assertEqual(job["status"], "successful", job["events"])
        self.daemon.await_ready()

    def fill_disks(self) -> None:
        for file in self.server.disks.values():
            with file.open("r+b") as disk:
                disk.write(MARKER.encode().ljust(512) * (file.stat().st_size // 512))
        self.contents = {serial: file.read_bytes() for serial, file in self.server.disks.items()}

    def test_only_the_right_machine_is_wiped(self) -> None:
        with site.running(first_disk_mib=31) as self.site:
            self.server, self.daemon, host = self.site.server, Daemon(self.site), self.site.host
            listed: Json = {f"bmc_{name}": host[name] for name in ("address", "uuid", "fingerprint")}
            (self.site.folder / "inventory.json").write_text(json.dumps({"all": {"hosts": {site.HOST: listed}}}))
            self.lease_with_the_released_variables()
            self.fill_disks()
            self.daemon.cli("delete", LEASE)

            # It has the right UUID and an SSH server, as the tenant's system would.
            self.server.other_system = iso_of_another_job(self.site.folder)
            self.refused("ignored the boot override")
            self.server.other_system = None

            self.server.firmware, self.server.uuid = "uefi", "11111111-2222-3333-4444-555555555555"
            self.refused("another serial or UUID")

            self.server.firmware, self.server.uuid = "bios", server.UUID
            self.server.add_disk("SPARE3", 8)
            self.fill_disks()
            self.refused("not listed (SPARE3)")
            del self.server.disks["SPARE3"]

            self.server.firmware = "secure-boot"
            self.server.console.write_text("")
            self.server.ssh.is_cut = lambda: "Erasing" in (text := self.server.screen()) and "Finished" not in text
            job = self.daemon.aap.run_next_job(self.site.variables)
            self.assertEqual(job["status"], "successful", (job["events"], self.server.screen()))
            self.assertGreater(self.server.ssh.dropped, 0)
            self.assertEqual(self.server.disks_holding(MARKER), [])
            erased = [
                {"serial": "VIRTIO0", "bytes": 31 << 20, "method": "zeros"},
                {"serial": "NVME1", "bytes": 32 << 20, "method": "nvme-format"},
                {"serial": "SATA2", "bytes": 33 << 20, "method": "zeros"},
            ]
            token = json.loads(job["extra_vars"])["hostleased_launch_token"]
            self.assertEqual(job["artifacts"], {"hostleased": {"token": token, "host": site.HOST, "disks": erased}})
            self.assert_parked()
            self.daemon.await_clean()
