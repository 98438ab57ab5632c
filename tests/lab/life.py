"""One lease from start to end, told as it goes: install, log in, leave data behind, wipe, and look for the data."""

import re
import subprocess
import time
from collections.abc import Callable

from .daemon import LEASE, Daemon
from .site import Site
from .support import eventually

MARKER = "a-secret-of-the-tenant"
USER_DATA = "#cloud-config\nwrite_files: [{path: /etc/greeting, content: 'Grüße {{ 6 * 7 }}'}]\n"


class JobFailed(Exception):
    pass


class Life:
    def __init__(self, site: Site, template: str) -> None:
        self.site, self.template, self.daemon = site, template, Daemon(site)
        self.key, self.known_hosts = site.folder / "tenant-key", site.folder / "known_hosts"
        self.port = str(site.server.ssh.port)
        self.ssh = ["ssh", "-F", "/dev/null", "-i", str(self.key), "-p", self.port, "-oIdentitiesOnly=yes"]
        self.ssh += [f"-oUserKnownHostsFile={self.known_hosts}", "-oStrictHostKeyChecking=yes", "-oBatchMode=yes"]
        self.ssh += [f"{site.variables['image_catalogue'][template]['user']}@127.0.0.1"]
        self.start = time.monotonic()

    def say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.start), 60)
        print(f"{minutes:2}:{seconds:02}  {text}", flush=True)

    def run_job(self) -> None:
        job = self.daemon.aap.run_next_job(self.site.variables, lambda task: self.say(f"    done: {task}"))
        if job["status"] != "successful":
            causes = [f'Task "{each["task"]}": {each["event_data"]["res"].get("msg")}' for each in job["events"]]
            raise JobFailed("\n".join(["The job failed.", *causes]))

    def remotely(self, script: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*self.ssh, script], stdin=subprocess.DEVNULL, check=False, capture_output=True)

    def output_of(self, script: str) -> str:
        done = self.remotely(script)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    def lease(self) -> None:
        self.say(f"Leasing the server. Each boot takes a minute or two. Its console is in {self.site.server.console}")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key], check=True)
        key = self.key.with_suffix(".pub").read_text()
        self.daemon.apply(self.template, {"sshPublicKeys": [key], "hostname": "web-1", "userData": USER_DATA})
        self.run_job()
        self.daemon.await_ready()
        self.say(f"The lease is Ready.\n\n{self.daemon.cli('explain', LEASE)}")

    def log_in(self) -> None:
        scan = ["ssh-keyscan", "-T", "60", "-t", "ecdsa", "-p", self.port, "127.0.0.1"]
        self.known_hosts.write_bytes(subprocess.run(scan, capture_output=True, check=True).stdout)
        fingerprint = subprocess.check_output(["ssh-keygen", "-lf", self.known_hosts], text=True).split()[1]
        (access,) = [each for each in self.daemon.explained()["conditions"] if each["type"] == "Access"]
        assert fingerprint in access["message"], access
        # systemd lets only root in until the boot is over.
        eventually("a login", lambda: self.remotely("true").returncode == 0, 300)
        assert self.output_of("hostname; cat /etc/greeting") == "web-1\nGrüße {{ 6 * 7 }}"
        secure = self.output_of("sudo dmesg | grep -ci 'secure boot enabled' || true") != "0"
        assert secure == (self.site.server.firmware == "secure-boot")
        self.say("Logged in with the tenant's key. The host key, the hostname and the user data are right.")

    def leave_data(self) -> None:
        others = "/dev/disk/by-id/nvme-*_NVME1 /dev/disk/by-id/ata-*_SATA2"
        write = f"echo {MARKER} | sudo dd of=$disk bs=1M seek=17 status=none"
        self.output_of(f"echo {MARKER} >secret && for disk in {others}; do {write}; done && sync")
        assert self.site.server.disks_holding(MARKER) == list(self.site.server.disks)
        self.say("The tenant has written a secret to each of the three disks.")

    def end(self) -> None:
        self.say("Deleting the lease.")
        self.daemon.cli("delete", LEASE)
        self.run_job()
        self.daemon.await_clean()
        assert self.site.server.disks_holding(MARKER) == []
        assert not self.site.server.is_on() and not any(self.site.uploads.iterdir())
        for line in self.daemon.log.read_text().splitlines():
            if re.search(r"\bNVME1\b", line):
                self.say(f"The daemon logged: {line}")
        self.say("The lease is gone, the server is off, and no disk holds the secret.")

    def live(self, while_ready: Callable[["Life"], object]) -> None:
        self.lease()
        self.log_in()
        self.leave_data()
        while_ready(self)
        self.end()
