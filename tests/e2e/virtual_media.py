"""Tries the playbooks' module on firmware that makes demands which the emulator does not. playbooks.rs runs it."""

# A rule made in a loop is used up within the same round.
# ruff: noqa: B023

import importlib
import json
import sys
import threading
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import ansible.module_utils

# Ansible finds these two folders beside a playbook.
PLAYBOOKS = Path(__file__).parents[2] / "config/playbooks"
ansible.module_utils.__path__.append(str(PLAYBOOKS / "module_utils"))
sys.path.append(str(PLAYBOOKS / "library"))
module: Any = importlib.import_module("redfish_host")
client: Any = importlib.import_module("ansible.module_utils.redfish_client")
client.PAUSE_SECONDS, client.CHANGE_SECONDS = 0.001, 5

Json = dict[str, Any]
# A status, or a tuple of a status, a document and perhaps headers.
Answer = tuple[Any, ...] | int | None
ROOT, SYSTEM, MANAGER, MEDIA = "/redfish/v1/", "/redfish/v1/Systems/1", "/managers/1", "/media"
DRIVE, SECOND = f"{MEDIA}/1", f"{MEDIA}/2"
IDRAC, ATTRIBUTES = "/managers/iDRAC.Embedded.1", "/attributes/iDRAC.Embedded.1"
TARGET, ENABLED, MODE = "BootSourceOverrideTarget", "BootSourceOverrideEnabled", "BootSourceOverrideMode"
IMAGE = "https://images.example.com/rhel9.iso"


def link(path: str) -> Json:
    return {"@odata.id": path}


def error(status: int, name: str, words: str = "") -> tuple[int, Json]:
    info = [{"MessageId": f"Base.1.12.{name}", "Message": words}]
    return status, {"error": {"message": words, "@Message.ExtendedInfo": info}}


@dataclass
class Request:
    method: str
    path: str
    body: Json
    headers: Message


class Handler(BaseHTTPRequestHandler):
    firmware: "Firmware"

    def do_GET(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        answer = self.firmware.answer(Request(self.command, self.path, body, self.headers))
        status, document, *headers = (answer, {}) if isinstance(answer, int) else answer
        self.send_response(status)
        for name, value in {"ETag": 'W/"7"', **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class Firmware(unittest.TestCase):
    """Serves `documents`, and merges each change into its document, unless `quirk` has another answer."""

    def setUp(self) -> None:
        self.reset()
        Handler.firmware = self
        http = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        self.addCleanup(http.server_close)
        self.addCleanup(http.shutdown)
        self.address = f"http://127.0.0.1:{http.server_port}{SYSTEM}"

    def reset(self) -> None:
        self.system: Json = {"Links": {"ManagedBy": [link(MANAGER)]}, "Boot": {MODE: "UEFI"}}
        self.documents: dict[str, Json] = {
            ROOT: {},
            SYSTEM: self.system,
            MANAGER: {"VirtualMedia": link(MEDIA)},
            MEDIA: {"Members": []},
        }
        self.quirk: Callable[[Request], Answer] = lambda _: None
        self.changes: list[Request] = []

    def add_drive(self, path: str, has_actions: bool = True) -> Json:
        actions = {f"#VirtualMedia.{name}Media": {"target": f"{path}/{name}"} for name in ("Insert", "Eject")}
        self.documents[MEDIA]["Members"].append(link(path))
        self.documents[path] = {"MediaTypes": ["DVD"], "Inserted": False, "Actions": actions if has_actions else None}
        return self.documents[path]

    def answer(self, request: Request) -> tuple[Any, ...] | int:
        if request.method != "GET":
            self.changes.append(request)
        if answer := self.quirk(request):
            return answer
        path = request.path.removesuffix("/Insert").removesuffix("/Eject")
        if path not in self.documents:
            return 404
        change = {"Image": None} if request.path.endswith("/Eject") else request.body
        self.documents[path] |= change | ({"Inserted": bool(change["Image"])} if "Image" in change else {})
        return 200, self.documents[path]

    def refuse(self, rule: Callable[[Request], Answer]) -> None:
        self.quirk = lambda request: None if request.method == "GET" else rule(request)

    def refuse_at_first(self, *answers: Answer) -> None:
        left = iter(answers)
        self.refuse(lambda _: next(left, None))

    def step(self, step: str, **settings: str) -> bool:
        unset = dict.fromkeys(["serial", "uuid", "fingerprint", "ca_file", "insecure", "boot_target"])
        bmc = unset | {"address": self.address} | settings
        return module.run({"bmc": bmc, "step": step, "image": IMAGE, "username": "root", "password": "secret"})

    def failure(self, step: str, **settings: str) -> str:
        with self.assertRaises(client.Failure) as raised:
            self.step(step, **settings)
        return str(raised.exception)

    def mounted(self) -> list[str]:
        return [path for path, document in self.documents.items() if document.get("Image") == IMAGE]

    def make_idrac(self, model: str, version: str) -> Json:
        self.system |= {"Manufacturer": "Dell Inc.", "Links": {"ManagedBy": [link(IDRAC)]}, "VirtualMedia": link(MEDIA)}
        actions = {"OemManager.v1_0_0#OemManager.ImportSystemConfiguration": {"target": "/import"}}
        self.documents[IDRAC] = {"Model": model, "FirmwareVersion": version, "Actions": {"Oem": actions}}
        return self.documents[IDRAC]


class Media(Firmware):
    def test_a_drive_without_actions_that_wants_a_strong_etag_and_a_bare_image(self) -> None:
        self.add_drive(DRIVE, has_actions=False)
        self.refuse(lambda r: 412 if r.headers["If-Match"] != '"7"' else 400 if "Inserted" in r.body else None)
        self.step("mount")
        self.assertEqual(self.mounted(), [DRIVE])
        self.assertEqual((self.step("eject"), self.step("eject"), self.mounted()), (True, False, []))

    def test_a_428_ends_no_fallback(self) -> None:
        for has_actions in (False, True):
            for etag in ('W/"7"', '"7"', "*"):
                self.reset()
                self.add_drive(DRIVE, has_actions)
                self.refuse(lambda r: 428 if r.headers["If-Match"] != etag else 400 if "Inserted" in r.body else None)
                self.step("mount")
                self.assertEqual(self.mounted(), [DRIVE], (has_actions, etag))

    def test_parameters_are_added_as_the_firmware_demands(self) -> None:
        wanted = {"TransferProtocolType": "HTTPS", "TransferMethod": "Stream", "UserName": "none", "Password": "none"}
        drive = self.add_drive(DRIVE)

        def complain(request: Request) -> Answer:
            missing = [error(400, "ActionParameterMissing", name) for name in wanted if name not in request.body]
            return 400 if "Inserted" in request.body else missing[0] if missing else None

        self.refuse(complain)
        self.step("mount")
        self.assertLessEqual(wanted.items(), drive.items())

    def test_the_next_drive_is_tried_when_one_refuses(self) -> None:
        for status in (400, 403, 404, 405, 409, 500, 501):
            self.reset()
            self.add_drive(DRIVE)
            self.add_drive(SECOND)
            self.refuse(lambda r: status if r.path.startswith(DRIVE) else None)
            self.step("mount")
            self.assertEqual(self.mounted(), [SECOND], status)

    def test_the_next_drive_is_tried_when_a_task_fails(self) -> None:
        self.add_drive(DRIVE)
        self.add_drive(SECOND)
        self.documents["/task"] = {"TaskState": "Exception"}
        self.refuse(lambda r: (202, {}, {"Location": "/task"}) if r.path.startswith(DRIVE) else None)
        self.step("mount")
        self.assertEqual(self.mounted(), [SECOND])

    def test_a_drive_with_an_action_goes_before_the_consoles_own(self) -> None:
        self.add_drive(DRIVE, has_actions=False)
        self.add_drive(SECOND)
        self.step("mount")
        self.assertEqual(self.mounted(), [SECOND])

    def test_a_drive_that_is_still_ejecting_is_waited_for(self) -> None:
        self.add_drive(SECOND)
        self.add_drive(DRIVE)
        self.refuse_at_first(*[500] * 6)
        self.step("mount")
        self.assertEqual(self.mounted(), [DRIVE])

    def test_an_image_that_still_shows_is_mounted_anew(self) -> None:
        self.add_drive(DRIVE).update(Image=IMAGE, Inserted=True)
        self.step("mount")
        self.assertEqual([change.path for change in self.changes], [f"{DRIVE}/Eject", f"{DRIVE}/Insert"])

    def test_idrac_10_gets_the_image_in_its_first_drive_or_not_at_all(self) -> None:
        self.make_idrac("17G Monolithic", "1.20.25.00")
        self.add_drive(SECOND)
        self.add_drive(DRIVE)
        self.refuse(lambda r: 400 if r.path.startswith(DRIVE) else None)
        self.assertIn("No virtual drive took the image", self.failure("mount"))
        self.refuse(lambda _: None)
        self.step("mount")
        self.assertEqual(self.mounted(), [DRIVE])

    def test_drives_are_emptied_under_the_system_and_under_its_manager(self) -> None:
        for path in (DRIVE, SECOND):
            self.add_drive(path).update(Image=IMAGE, Inserted=True)
        self.system["VirtualMedia"] = link("/own")
        self.documents["/own"] = {"Members": [self.documents[MEDIA]["Members"].pop()]}
        self.assertEqual((self.step("eject"), self.mounted()), (True, []))

    def test_a_dead_link_or_an_unreadable_second_manager_hides_no_drive(self) -> None:
        self.add_drive(DRIVE)
        self.system |= {"VirtualMedia": link("/gone"), "Links": {"ManagedBy": [link("/gpu"), link(MANAGER)]}}
        self.quirk = lambda r: 503 if r.path == "/gpu" else None
        self.step("mount")
        self.assertEqual(self.mounted(), [DRIVE])

    def test_drives_that_cannot_be_read_do_not_count_as_empty(self) -> None:
        self.add_drive(DRIVE)
        for path in (MANAGER, MEDIA, DRIVE):
            for answer, says in ((503, "HTTP 503"), ((200, "<html>"), "not a Redfish document")):
                self.quirk = lambda r: answer if r.path == path else None
                self.assertIn(says, self.failure("eject"))

    def test_a_drive_that_other_servers_share_is_left_alone(self) -> None:
        self.add_drive(DRIVE)
        self.documents[MANAGER]["Links"] = {"ManagerForServers": [link(SYSTEM), link("/redfish/v1/Systems/2")]}
        self.assertIn("no virtual CD", self.failure("mount"))


class Boot(Firmware):
    def test_the_target_is_the_one_that_means_the_virtual_drive(self) -> None:
        cases: list[tuple[Json, list[str], str]] = [
            ({"Manufacturer": "Supermicro", "Model": "SYS-821GE-TNHR"}, ["Cd", "UsbCd"], "UsbCd"),
            ({"Manufacturer": "Supermicro", "Model": "ARS-111GL-NHR"}, ["Cd", "UsbCd"], "Cd"),
            ({"Manufacturer": "Supermicro"}, ["Cd"], "Cd"),
            ({"Manufacturer": "Reseller", "Oem": {"Supermicro": {}}}, ["Cd", "UsbCd"], "UsbCd"),
            ({"Manufacturer": "Other"}, ["Cd", "UsbCd"], "Cd"),
            ({"Manufacturer": "Other"}, ["CD/DVD", "UsbCd"], "UsbCd"),
            ({}, ["Cd", "UsbCd"], "UsbCd"),
        ]
        for system, offered, target in cases:
            self.reset()
            self.system |= system | {"Boot": {f"{TARGET}@Redfish.AllowableValues": offered}}
            self.step("boot_once")
            self.assertEqual(self.system["Boot"], {TARGET: target, ENABLED: "Once"}, system)

    def test_the_sites_choice_of_target_wins(self) -> None:
        self.make_idrac("14G Monolithic", "5.10.00.00")
        self.step("boot_once", boot_target="Usb")
        self.assertEqual(self.system["Boot"][TARGET], "Usb")

    def test_the_boot_is_set_wherever_the_firmware_takes_it(self) -> None:
        for shown in ({TARGET: "None"}, {}):
            for place in (SYSTEM, "/settings"):
                self.reset()
                self.system["@Redfish.Settings"] = {"SettingsObject": link("/settings")}
                self.documents["/settings"] = {"Boot": shown}
                self.refuse(lambda r: 400 if r.path != place or MODE in r.body["Boot"] else None)
                self.step("boot_once")
                self.assertEqual(self.documents[place]["Boot"], {TARGET: "Cd", ENABLED: "Once"})

    def test_firmware_that_demands_every_field_or_only_the_changed_one(self) -> None:
        for boot, fields in (({MODE: None}, 3), ({ENABLED: "Once"}, 1)):
            self.system["Boot"] = boot
            self.refuse(lambda r: 400 if len(r.body["Boot"]) != fields else None)
            self.step("boot_once")
            self.assertEqual(self.system["Boot"][TARGET], "Cd")

    def test_a_server_in_post_is_waited_for(self) -> None:
        self.refuse_at_first(*[error(400, "UnableToModifyDuringSystemPOST")] * 3)
        self.step("boot_once")
        self.assertEqual(self.system["Boot"], {TARGET: "Cd", ENABLED: "Once", MODE: "UEFI"})

    def test_only_idrac_firmware_6_and_7_gets_the_standard_boot(self) -> None:
        for model, version, path in [
            ("13G Monolithic", "2.86.86.86", "/import"),
            ("14G Monolithic", "5.10.00.00", "/import"),
            ("15G Monolithic", "6.00.30.00", SYSTEM),
            ("16G Monolithic", "7.10.50.00", SYSTEM),
            ("17G Monolithic", "1.20.25.00", "/import"),
        ]:
            self.reset()
            self.make_idrac(model, version)
            self.documents["/import"] = {}
            self.step("boot_once")
            self.assertEqual([change.path for change in self.changes], [path], version)

    def test_an_idracs_attributes_are_set_directly_where_it_links_them(self) -> None:
        linked = [link("/attributes/System.Embedded.1"), link(ATTRIBUTES)]
        self.make_idrac("17G Monolithic", "1.20.25.00")["Links"] = {"Oem": {"Dell": {"DellAttributes": linked}}}
        self.documents[ATTRIBUTES] = {}
        self.step("boot_once")
        wanted = {"ServerBoot.1.BootOnce": "Enabled", "ServerBoot.1.FirstBootDevice": "VCD-DVD"}
        self.assertEqual(
            [(change.path, change.body) for change in self.changes], [(ATTRIBUTES, {"Attributes": wanted})]
        )

    def test_an_idracs_import_is_followed_to_its_end(self) -> None:
        self.make_idrac("13G Monolithic", "2.86.86.86")

        def importing(request: Request) -> Answer:
            if request.path == "/import":
                return (202, {}, {"Location": "/task"}) if request.body["ShareParameters"]["Target"] == "ALL" else 400
            return progress.pop(0) if request.path == "/task" else None

        self.quirk = importing
        progress: list[Answer] = [404, 202, (200, {"TaskState": "Running"}), (200, {"TaskState": "Completed"})]
        self.step("boot_once")
        self.assertEqual(progress, [])
        self.assertIn('"ServerBoot.1#FirstBootDevice">VCD-DVD<', self.changes[-1].body["ImportBuffer"])
        progress.append((200, {"TaskState": "Completed", "TaskStatus": "Critical"}))
        self.assertIn("refused to finish", self.failure("boot_once"))


class AnyStep(Firmware):
    def test_a_reset_that_is_refused_for_a_while_is_repeated(self) -> None:
        self.system |= {"PowerState": "Off", "Actions": {"#ComputerSystem.Reset": {"target": "/reset"}}}
        self.refuse(lambda _: 409 if len(self.changes) < 3 else self.system.update(PowerState="On") or 204)
        self.assertEqual((self.step("power_on"), self.step("power_on"), len(self.changes)), (True, False, 3))

    def test_basic_stands_in_for_a_useless_session(self) -> None:
        self.documents[ROOT] = {"Links": {"Sessions": link("/sessions")}}
        granted, challenge = (201, "", {"X-Auth-Token": "t"}), (401, "", {"WWW-Authenticate": "Basic"})
        for login, otherwise in ((challenge, 401), (granted, 401), (granted, 403)):
            self.quirk = lambda r: (
                login if r.path == "/sessions" else None if r.headers["Authorization"] or r.path == ROOT else otherwise
            )
            self.assertIs(self.step("eject"), False)

    def test_a_rejected_password_is_tried_once(self) -> None:
        self.add_drive(DRIVE)
        self.add_drive(SECOND)
        self.refuse(lambda _: (*error(401, "AccessDenied"), {"WWW-Authenticate": "Basic"}))
        for root in ({}, {"Links": {"Sessions": link("/sessions")}}):
            self.documents[ROOT], self.changes = root, []
            self.assertIn("Correct the BMC credential", self.failure("mount"))
            self.assertEqual(len(self.changes), 1)

    def test_a_failure_shows_no_address_path_or_secret(self) -> None:
        drive = self.add_drive(DRIVE)
        self.refuse(lambda _: error(400, "GeneralError", f"root:secret at 127.0.0.1 cannot get {IMAGE} to /run/sock"))
        failures = [self.failure("mount"), self.failure("boot_once")]
        self.assertEqual(failures[1], "The BMC refused a PATCH (HTTP 400, GeneralError).")
        failures += [self.failure("eject", **{name: "//[127.0.0.1"}) for name in ("address", "ca_file", "uuid")]
        drive["MediaTypes"] = 7
        for failure in [*failures, self.failure("mount")]:
            self.assertNotRegex(failure, "127|secret|/")


if __name__ == "__main__":
    unittest.main()
