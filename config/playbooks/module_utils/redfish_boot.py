"""Making a server boot once from its virtual CD."""

from __future__ import annotations

from ansible.module_utils.redfish_client import (
    Bmc,
    Json,
    Refusal,
    field,
    link,
    noting,
    wait_until,
)
from ansible.module_utils.redfish_idrac import find_idrac

TARGET, ENABLED, MODE = "BootSourceOverrideTarget", "BootSourceOverrideEnabled", "BootSourceOverrideMode"


def virtual_cd(system: Json) -> str:
    """The boot target that stands for the virtual drive."""
    offered = field(system, "Boot", f"{TARGET}@Redfish.AllowableValues") or []
    if "UsbCd" not in offered:
        return "Cd"
    # Supermicro's firmware, under any brand, offers both and means the physical drive by `Cd`. Its ARS-111GL offers
    # both too, and means the virtual one.
    maker = str(system.get("Manufacturer") or "").strip().lower()
    is_supermicro = not maker or maker.startswith("super") or field(system, "Oem", "Supermicro") is not None
    is_exception = "ARS-111GL" in str(system.get("Model")).upper()
    return "UsbCd" if "Cd" not in offered or (is_supermicro and not is_exception) else "Cd"


def overrides(system: Json, target: str) -> list[Json]:
    """Some firmware resets a mode that is left out, some demands one, and some refuses it."""
    mode = field(system, "Boot", MODE)
    short = {TARGET: target, ENABLED: "Once"}
    full = {**short, MODE: mode or "UEFI"}
    boots = [full, short] if mode else [short, full]
    # Some refuses `Once` while that is set already.
    if field(system, "Boot", ENABLED) == "Once":
        boots.append({TARGET: target})
    return [{"Boot": boot} for boot in boots]


def places(bmc: Bmc, path: str, system: Json) -> list[str]:
    """Firmware with a settings object takes the boot either there or at the system. The likelier comes first."""
    if settings := link(system, "@Redfish.Settings", "SettingsObject"):
        with noting([]):
            return [settings, path] if TARGET in (bmc.get(settings).get("Boot") or {}) else [path, settings]
    return [path]


def boot_once(bmc: Bmc, path: str, system: Json, chosen_target: str | None) -> None:
    if not chosen_target and (idrac := find_idrac(bmc, system)) and not idrac.takes_standard_boot:
        return idrac.boot_once()
    target, paths = chosen_target or virtual_cd(system), places(bmc, path, system)

    def is_set(place: str) -> bool:
        boot = bmc.get(place).get("Boot") or {}
        return bool(boot.get(TARGET) == target and boot.get(ENABLED) != "Disabled")

    refusals: list[Refusal] = []
    for place in paths:
        with noting(refusals):
            bmc.change(place, overrides(system, target))
            return wait_until(lambda: any(map(is_set, paths)), "The boot is not set")
        # A busy BMC may store at the wrong place what it will never apply.
        if refusals[-1].may_pass():
            raise refusals[-1]
    raise refusals[0]
