"""Leases an emulated server, installs it, logs in, and wipes it. Nothing leaves loopback, and no real disk is used."""

import argparse
import contextlib
import json
import shlex
import signal
from pathlib import Path

from . import site
from .life import JobFailed, Life
from .server import FIRMWARES
from .support import prepared

TEMPLATE = "debian12"


def pause(life: Life) -> None:
    input(f"\nLog in with\n  {shlex.join(life.ssh)}\nThen press Enter here to end the lease. ")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/try", description=__doc__)
    parser.add_argument("--pause", action="store_true", help="wait while the lease is Ready, so that you can log in")
    parser.add_argument("--firmware", choices=FIRMWARES, default="secure-boot", help="default: %(default)s")
    parser.add_argument("--format", choices=("qcow2", "raw"), default="qcow2", help="of the image that is built")
    parser.add_argument("--image", type=Path, help="install this cloud image, and build none")
    parser.add_argument("--user", default="debian", help="the image's default user")
    parser.add_argument(
        "--site-only",
        action="store_true",
        help="start only the server, its BMC and the web server, and print their settings, for an AAP on this machine",
    )
    options = parser.parse_args()
    if options.image and not options.image.is_file():
        parser.error(f"{options.image} is not a file")
    image = options.image or prepared("image") / f"image.{options.format}"

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with site.running(first_disk_mib=12 << 10 if options.image else 768) as lab:
        lab.server.firmware = options.firmware
        lab.add_image(TEMPLATE, image, options.user)
        if options.site_only:
            settings = {"host": lab.host, "credential": site.CREDENTIAL, "variables": lab.variables}
            print(json.dumps({**settings, "folder": str(lab.folder)}, indent=2), flush=True)
            with contextlib.suppress(KeyboardInterrupt):
                signal.pause()
        else:
            Life(lab, TEMPLATE).live(pause if options.pause else lambda _: None)


try:
    main()
except JobFailed as failure:
    raise SystemExit(str(failure)) from None
except KeyboardInterrupt:
    raise SystemExit(130) from None
