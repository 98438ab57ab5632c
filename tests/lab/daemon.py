"""The real daemon, with the site's one host, and the stand-in for AAP."""

import json
import os
import subprocess

from . import server
from .aap import Aap
from .site import HOST, Site
from .support import Json, eventually, free_port, start, stop

LEASE = "web"


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name} = {toml(each)}" for name, each in value.items()) + "}"
    return json.dumps(value)


class Daemon:
    def __init__(self, site: Site) -> None:
        self.folder = site.folder
        self.aap = Aap(site.folder)
        site.cleanup.callback(self.aap.http.shutdown)
        (self.folder / "bmc-password").write_text(server.PASSWORD)
        (self.folder / "aap-token").write_text("the-aap-token")
        aap = {"url": self.aap.url, "token_file": "aap-token", "retry_delay": "1s", "require_receipt": True}
        settings = {
            "host_class": "redfish",
            "state_dir": "state",
            "listen": f"127.0.0.1:{free_port()}",
            "bmc": {"username": server.USERNAME, "password_file": "bmc-password"},
            "aap": aap,
        }
        lines = [f"{name} = {toml(value)}\n" for name, value in settings.items()]
        (self.folder / "config.toml").write_text("".join(lines) + f"hosts = [{toml(site.host)}]\n")
        self.log = self.folder / "daemon.log"
        self.cli("check", "--offline")
        site.cleanup.callback(stop, start(self.command("run"), self.log))

    def command(self, *arguments: str) -> list[str]:
        return [os.environ["LAB_BINARY"], *arguments, "--config", f"{self.folder}/config.toml"]

    def cli(self, *arguments: str) -> str:
        done = subprocess.run(self.command(*arguments), check=False, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def apply(self, template: str, parameters: Json) -> None:
        spec = {"hostType": "lab", "hostClass": "redfish", "externalHostID": HOST, "poweredOn": True}
        spec |= {"templateID": template, "templateParameters": json.dumps(parameters)}
        lease = {"apiVersion": "osac.openshift.io/v1alpha1", "kind": "HostLease", "metadata": {"name": LEASE}}
        (self.folder / "lease.json").write_text(json.dumps({**lease, "spec": spec}))
        self.cli("apply", "-f", str(self.folder / "lease.json"))

    def status(self) -> Json:
        return json.loads(self.cli("status", "-o", "json"))

    def explained(self) -> Json:
        return json.loads(self.cli("explain", LEASE, "-o", "json"))

    def await_ready(self) -> None:
        eventually("the lease to be Ready", lambda: self.explained()["phase"] == "Ready", 300)

    def await_clean(self) -> None:
        eventually("the lease to go", lambda: not self.status()["leases"], 300)
        assert self.status()["dirtyHosts"] == []
