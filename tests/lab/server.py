"""A server with three disks, emulated by QEMU, and its BMC, which is OpenStack's Redfish emulator."""

import hashlib
import logging
import os
import shutil
import ssl
import subprocess
import threading
from pathlib import Path
from typing import Any

import bcrypt
from sushy_tools.emulator import main as sushy
from sushy_tools.emulator.resources.systems import fakedriver
from werkzeug.serving import make_server, make_ssl_devcert

from .support import Relay, free_port, start, stop

UUID = "27946b59-9e44-4fa7-8e91-f3527a1ef094"
USERNAME, PASSWORD = "admin", "the-bmc-password"
FIRMWARES = ("bios", "uefi", "secure-boot")
# Where the server finds the site's web server.
WEB_ADDRESS = "10.0.2.100"
DEVICES = {
    "VIRTIO0": "virtio-blk-pci,bootindex=1",
    "NVME1": "nvme",
    "SATA2": "ide-hd,bus=ide.0",
    "SPARE3": "virtio-blk-pci",
}


class Server:
    """Its public fields take effect at the next power-on."""

    def __init__(self, folder: Path, tools: Path, web_port: int, first_disk_mib: int) -> None:
        self.folder, self.tools, self.web_port = folder, tools, web_port
        self.firmware = "bios"
        self.uuid = UUID
        self.disks: dict[str, Path] = {}
        # Booted in place of the virtual CD, as by a BMC that ignores the override.
        self.other_system: Path | None = None
        self.console = folder / "console.log"
        self.console.touch()
        self.process: subprocess.Popen[bytes] | None = None
        self.guest_port = free_port()
        self.ssh = Relay(self.guest_port)
        for serial, mib in (("VIRTIO0", first_disk_mib), ("NVME1", 32), ("SATA2", 33)):
            self.add_disk(serial, mib)

    def add_disk(self, serial: str, mib: int) -> None:
        self.disks[serial] = self.folder / f"{serial}.raw"
        with self.disks[serial].open("wb") as file:
            file.truncate(mib << 20)

    def firmware_options(self) -> list[str]:
        if self.firmware == "bios":
            return []
        secure = self.firmware == "secure-boot"
        ovmf, variables = self.tools / "usr/share/OVMF", self.folder / f"{self.firmware}.fd"
        if not variables.exists():
            shutil.copy(ovmf / f"OVMF_VARS_4M{'.ms' * secure}.fd", variables)
        options = ["-drive", f"if=pflash,format=raw,readonly=on,file={ovmf}/OVMF_CODE_4M{'.secboot' * secure}.fd"]
        options += ["-drive", f"if=pflash,format=raw,file={variables}"]
        return options + secure * ["-M", "smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"]

    def power_on(self, cd: Path | None) -> None:
        # restrict=on: the guest reaches nothing but the two ports forwarded here.
        network = f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{self.guest_port}-:22"
        network += f",guestfwd=tcp:{WEB_ADDRESS}:80-cmd:{self.tools}/bin/busybox nc 127.0.0.1 {self.web_port}"
        # KVM hangs inside some virtual machines, so it is used only when asked for.
        options = ["-M", "q35", "-accel", os.environ.get("LAB_ACCEL", "tcg,tb-size=256"), "-m", "1024"]
        options += ["-nodefaults", "-display", "none", "-uuid", self.uuid, "-serial", f"file:{self.console}"]
        options += ["-smbios", "type=1,serial=LAB-SERIAL"]
        options += ["-L", f"{self.tools}/usr/share/qemu", "-L", f"{self.tools}/usr/share/seabios"]
        # Like most servers, it has a port that is not in use, and here that one comes first.
        options += ["-netdev", "hubport,id=nowhere,hubid=0", "-device", "virtio-net-pci,netdev=nowhere,romfile="]
        options += ["-netdev", network, "-device", "virtio-net-pci,netdev=net,romfile=", "-device", "virtio-rng-pci"]
        for serial, file in self.disks.items():
            # Like some real disks, these accept a discard and keep the data.
            options += ["-drive", f"if=none,id={serial},format=raw,discard=ignore,cache=unsafe,file={file}"]
            options += ["-device", f"{DEVICES[serial]},drive={serial},serial={serial}"]
        if cd:
            options += ["-drive", f"if=none,id=cd,media=cdrom,format=raw,file={self.other_system or cd}"]
            options += ["-device", "virtio-scsi-pci", "-device", "scsi-cd,drive=cd,bootindex=0"]
        libraries = self.tools / "usr/lib/x86_64-linux-gnu"
        self.process = start(
            [self.tools / "usr/bin/qemu-system-x86_64", *options, *self.firmware_options()],
            self.folder / "qemu.log",
            LD_LIBRARY_PATH=str(libraries),
            QEMU_MODULE_DIR=str(libraries / "qemu"),
        )

    def power_off(self) -> None:
        if self.process:
            stop(self.process)

    def is_on(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def screen(self) -> str:
        """What the serial console has shown since the last power-on."""
        return self.console.read_text(errors="replace")

    def disks_holding(self, marker: str) -> list[str]:
        command = ["grep", "--files-with-matches", "--fixed-strings", marker, *map(str, self.disks.values())]
        found = subprocess.run(command, check=False, capture_output=True, text=True, env={**os.environ, "LC_ALL": "C"})
        assert found.returncode < 2, found.stderr
        return [Path(line).stem for line in found.stdout.splitlines()]


class Bmc:
    """One to a process, since the emulator is a global."""

    def __init__(self, folder: Path, server: Server) -> None:
        class Driver(fakedriver.FakeDriver):
            def get_power_state(self, identity: str) -> str:
                return "On" if server.is_on() else "Off"

            def set_power_state(self, identity: str, state: str) -> None:
                if "On" not in state:
                    server.power_off()
                if ("On" in state or "Restart" in state) and not server.is_on():
                    cd = self.get_boot_image(identity, "Cd")[0] if self.get_boot_device(identity) == "Cd" else None
                    # The emulator by itself would keep a one-time override for ever.
                    self.set_boot_device(identity, "Hdd")
                    server.power_on(cd)

        fakedriver.FakeDriver = Driver
        users = folder / "bmc-users"
        users.write_text(f"{USERNAME}:{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}")
        settings: dict[str, Any] = {
            "FAKE_DRIVER": True,
            "FAKE_SYSTEMS": [{"uuid": UUID, "name": "lab", "power_state": "Off", "nics": []}],
            "AUTH_FILE": str(users),
            "STATE_DIR": str(folder / "bmc"),
        }
        sushy.app.configure(extra_config={f"SUSHY_EMULATOR_{name}": value for name, value in settings.items()})
        for logger in (logging.getLogger("werkzeug"), sushy.app.logger):
            logger.handlers, logger.propagate = [logging.FileHandler(folder / "bmc.log")], False
        certificate, key = make_ssl_devcert(str(folder / "bmc"))
        self.fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(Path(certificate).read_text())).hexdigest()
        self.http = make_server("127.0.0.1", 0, sushy.app, threaded=True, ssl_context=(certificate, key))
        self.url = f"https://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, daemon=True).start()
