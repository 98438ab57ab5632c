"""What a site supplies: a server with its BMC, a web server, and the settings that name them."""

import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import server
from .server import Bmc, Server
from .support import REPOSITORY, Json, eventually, free_port, prepared, start, stop

HOST = "lab-1"
CREDENTIAL = {
    "BMC_USERNAME": server.USERNAME,
    "BMC_PASSWORD": server.PASSWORD,
    "UPLOAD_USERNAME": "jobs",
    "UPLOAD_PASSWORD": "the-upload-password",
}


class Site:
    def __init__(self, folder: Path, cleanup: ExitStack, first_disk_mib: int) -> None:
        self.folder, self.cleanup, self.tools = folder, cleanup, prepared("tools")
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}:{self.tools}/usr/bin"
        os.environ["no_proxy"] = "127.0.0.1"
        self.uploads = folder / "www/jobs"
        self.uploads.mkdir(parents=True)
        port = self.start_nginx()
        self.web_url = f"http://127.0.0.1:{port}"
        self.server = Server(folder, self.tools, port, first_disk_mib)
        cleanup.callback(self.server.power_off)
        self.bmc = Bmc(folder, self.server)
        cleanup.callback(self.bmc.http.shutdown)
        # An entry of the daemon's host list.
        self.host: Json = {
            "id": HOST,
            "address": self.bmc.url,
            "uuid": server.UUID,
            "fingerprint": self.bmc.fingerprint,
            "labels": {"ssh_address": f"127.0.0.1:{self.server.ssh.port}", "disks": " ".join(self.server.disks)},
        }
        # Those of both templates.
        self.variables: Json = {
            "trust_launch_host": True,
            "ramdisk_iso": self.serve(prepared("ramdisk") / "ramdisk.iso", self.web_url),
            "upload_folder": f"{self.web_url}/jobs",
            "image_catalogue": {},
        }

    def serve(self, file: Path, url: str) -> Json:
        (self.folder / "www" / file.name).symlink_to(file.resolve())
        with file.open("rb") as content:
            return {"url": f"{url}/{file.name}", "sha256": hashlib.file_digest(content, "sha256").hexdigest()}

    def add_image(self, name: str, file: Path, user: str) -> None:
        self.variables["image_catalogue"][name] = {**self.serve(file, f"http://{server.WEB_ADDRESS}"), "user": user}

    def start_nginx(self) -> int:
        """With the shipped configuration, moved to loopback and to the lab's folder."""
        port, folder = free_port(), self.folder
        site = (REPOSITORY / "config/nginx.conf").read_text().replace("listen 80;", f"listen 127.0.0.1:{port};")
        site = site.replace("/srv/hostleased", f"{folder}/www").replace("/etc/nginx", str(folder))
        (folder / "hostleased.htpasswd").write_text("{UPLOAD_USERNAME}:{{PLAIN}}{UPLOAD_PASSWORD}".format(**CREDENTIAL))
        kinds = ("client_body", "fastcgi", "proxy", "scgi", "uwsgi")
        paths = "".join(f"{kind}_temp_path {folder}/nginx-{kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder}/nginx.pid; events {{}}\n"
            f"http {{ access_log off; {paths}\n{site}}}"
        )
        command: list[str | Path] = [self.tools / "usr/sbin/nginx", "-e", "stderr", "-c", folder / "nginx.conf"]
        nginx = start(command, folder / "nginx.log", LD_LIBRARY_PATH=f"{self.tools}/usr/lib/x86_64-linux-gnu")
        self.cleanup.callback(stop, nginx)
        eventually("nginx", lambda: is_listening(nginx, port), 60)
        return port


def is_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    assert process.poll() is None, f"{process.args!r} has ended."
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(first_disk_mib: int) -> Iterator[Site]:
    """Everything is stopped and removed at the end. After a failure the logs are kept."""
    folder = Path(tempfile.mkdtemp(prefix="hostleased-lab-"))
    # The emulator downloads each ISO to a temporary file.
    tempfile.tempdir = str(folder)
    failed = False
    try:
        with ExitStack() as cleanup:
            yield Site(folder, cleanup, first_disk_mib)
    except Exception:
        failed = True
        raise
    finally:
        tempfile.tempdir = None
        if failed:
            for file in [*folder.glob("*.raw"), *folder.glob("**/*.iso")]:
                file.unlink()
            print(f"The logs are in {folder}.", file=sys.stderr)
        else:
            shutil.rmtree(folder)
