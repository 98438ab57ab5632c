"""What the agent's parts share: failures, the console, programs and sysfs."""

import subprocess
from pathlib import Path
from typing import Any

Json = dict[str, Any]

MIB = 1 << 20


class Failure(Exception):
    """Tenants read its text in their lease, so it holds no URL, path or output of a program."""


def log(text: str) -> None:
    """Writes to every console, which only the site's staff see."""
    for line in text.splitlines():
        Path("/dev/kmsg").write_text(f"<3>hostleased: {line[:500]}\n")


def run(*command: object, given: str = "") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=given, check=False, capture_output=True, text=True, errors="replace")
    if done.returncode:
        log(f"{' '.join(words)}: {done.stderr}")
        raise Failure(f"{words[0]} failed with exit code {done.returncode}.")
    return done.stdout


def attribute(path: Path) -> bytes:
    """Empty if the device does not have it."""
    try:
        return path.read_bytes()
    except OSError:
        return b""


def word(raw: bytes) -> str:
    """A device's text as one printable word."""
    return "_".join("".join(chr(byte) if 32 < byte < 127 else " " for byte in raw).split())[:100]
