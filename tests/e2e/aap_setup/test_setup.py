"""Runs config/aap/setup.yml with real Ansible, starting from the shipped settings. aap_setup.rs runs this."""

import json
import os
import ssl
import subprocess
import sys
import tempfile
import threading
import unittest
from pathlib import Path
from typing import Any

import yaml
from stand_in import ADMIN_PASSWORD, PLAYBOOKS, Aap, Json

SHIPPED = Path(__file__).resolve().parents[3] / "config/aap"
BMC_PASSWORD = 'c4lv1n "{{ 1 + 1 }}"'


class SetUp(unittest.TestCase):
    def start(self, gateway: bool = False) -> Aap:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.aap = Path(folder.name).resolve(), Aap(gateway)
        self.token = self.folder / "aap-token"
        self.settings = yaml.safe_load((SHIPPED / "settings.yml").read_text())
        self.settings |= {"url": f"http://127.0.0.1:{self.aap.server_port}", "token_group": None}
        (self.folder / "aap-admin-password").write_text(f"{ADMIN_PASSWORD}\n", encoding="utf-8")
        (self.folder / "bmc-password").write_bytes(f"\ufeff{BMC_PASSWORD}\r\n".encode())
        (self.folder / "upload-password").write_text("upl0ad-secret")
        if gateway:
            self.use_tls()
        threading.Thread(target=self.aap.serve_forever, daemon=True).start()
        self.addCleanup(self.aap.server_close)
        self.addCleanup(self.aap.shutdown)
        return self.aap

    def use_tls(self) -> None:
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem -subj /CN=a"
        command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "ca.pem", self.folder / "key.pem")
        self.aap.socket = tls.wrap_socket(self.aap.socket, server_side=True)
        self.settings |= {"url": f"https://127.0.0.1:{self.aap.server_port}/api/controller", "ca_file": "ca.pem"}

    def play(self, *arguments: str, fails: str = "", **changes: Any) -> str:
        """Runs at full verbosity, and demands that no secret shows."""
        self.aap.writes.clear()
        (self.folder / "site.yml").write_text(yaml.safe_dump(self.settings | changes))
        playbook, home = str(SHIPPED / "setup.yml"), str(self.folder / "ansible")
        done = subprocess.run(
            [sys.executable, "-m", "ansible", "playbook", "-vvv", playbook, "-e", "settings=site.yml", *arguments],
            check=False,
            timeout=120,
            cwd=self.folder,
            env=os.environ
            | {"ANSIBLE_HOME": home, "ANSIBLE_REMOTE_TMP": home, "ANSIBLE_NOCOLOR": "1"}
            | {"LC_ALL": "C.UTF-8", "no_proxy": "127.0.0.1", "PYTHONDONTWRITEBYTECODE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self.assertEqual(done.returncode, 2 if fails else 0, done.stdout)
        self.assertIn(fails, done.stdout)
        known = [row[name] for row in self.aap.objects.values() for name in ("password", "token") if name in row]
        for secret in ["c4lv1n", "upl0ad", "admin's", *known]:
            self.assertNotIn(secret, done.stdout)
        return done.stdout

    def assert_ready(self, names: list[str]) -> Json:
        """Returns the service user's only token."""
        templates, [credential] = self.aap.all("job_templates"), self.aap.all("credentials")
        [user] = [user for user in self.aap.all("users") if not user["is_superuser"]]
        [token] = [token for token in self.aap.all("tokens") if token["description"] == "hostleased"]
        self.assertEqual([(row["name"], row["playbook"]) for row in templates], list(zip(names, PLAYBOOKS)))
        for row in templates:
            self.assertEqual(json.loads(row["extra_vars"]), self.settings["template_variables"])
            self.assertEqual([row["ask_variables_on_launch"], row["allow_simultaneous"]], [True, True])
            self.assertEqual([row["job_type"], row["limit"], row["job_slice_count"]], ["run", "", 1])
        links = {link for row in templates for link in [(row["id"], credential["id"]), (user["id"], -row["id"])]}
        self.assertEqual(self.aap.links, links)
        self.assertEqual([token["user"], token["scope"]], [user["id"], "write"])
        self.assertEqual(self.token.read_text(), f"{token['token']}\n")
        return token

    def test_a_repeat_changes_only_what_has_drifted_or_is_asked_for(self) -> None:
        aap, names = self.start(), ["osac-create-host-lease", "osac-delete-host-lease"]
        self.settings["template_variables"]["greeting"] = "{{ left for the job }}"
        output = self.play()
        first = self.assert_ready(names)
        self.assertEqual(self.token.stat().st_mode & 0o777, 0o600)
        self.assertEqual(aap.all("credentials")[0]["inputs"]["bmc_password"], BMC_PASSWORD)
        self.assertEqual(aap.all("credential_types")[0]["injectors"]["env"]["BMC_PASSWORD"], "{{ bmc_password }}")
        table = f'[aap]\nurl = "{self.settings["url"]}"\ntoken_file = "{self.token}"\norganization = "hostleased"\n'
        self.assertIn(f'\n{table}template_prefix = "osac"\nrequire_receipt = true\n\n', output)

        self.assertIn("changed=0", self.play())
        self.assertEqual(aap.writes, [])

        aap.all("job_templates")[1] |= {"job_type": "check", "limit": "nothing"}
        (self.folder / "bmc-password").write_text("c4lv1n, rotated")
        self.play("-e", "update_secrets=true", "-e", "new_token=true")
        self.assertEqual(
            aap.writes, ["PATCH credentials", "PATCH job_templates", "PATCH users", "POST tokens", "DELETE tokens"]
        )
        self.assertNotEqual(self.assert_ready(names), first)
        self.assertEqual(aap.all("credentials")[0]["inputs"]["bmc_password"], "c4lv1n, rotated")

    def test_behind_a_gateway_a_lost_token_is_not_doubled(self) -> None:
        aap = self.start(gateway=True)
        (self.folder / "admin-token").write_text(aap.add("tokens", user=1, scope="write", token="t0k3n")["token"])
        self.settings |= {"admin_password_file": None, "admin_token_file": "admin-token", "kind": "BareMetalInstance"}
        self.play(ca_file=None, fails="CERTIFICATE_VERIFY_FAILED")
        self.assertIn(f'ca_file = "{self.folder}/ca.pem"', self.play())
        self.assert_ready(["osac-create-bare-metal-instance", "osac-delete-bare-metal-instance"])

        self.token.unlink()
        self.play(fails="hostleased has a token, which a daemon may be using")
        self.assertEqual(aap.writes, [])

    def test_a_failed_run_is_explained_and_the_next_goes_on_but_takes_nothing_over(self) -> None:
        aap = self.start()
        aap.repository = []
        self.play(fails="AAP could not fetch https://git.example.com/hostleased.git")
        aap.repository, aap.refused_kind = PLAYBOOKS, "credentials"
        self.play(fails="Not valid: root jobs ******** ********")
        aap.refused_kind = ""
        self.play(service_user="admin", fails="users already include admin, which this playbook did not make")
        self.assertEqual([aap.objects[1]["password"], aap.objects[1]["is_superuser"]], [ADMIN_PASSWORD, True])

    def test_bad_settings_are_named_before_anything_is_made(self) -> None:
        aap = self.start()
        (self.folder / "empty").touch()
        cases: list[tuple[Json, str]] = [
            ({"organisation": "osac"}, "unknown settings: organisation"),
            ({"bmc_password_file": "empty"}, "empty must hold one line"),
            ({"token_file": "bmc-password"}, "token_file must be a file of its own"),
            ({"admin_username": "nobody"}, "AAP rejects the administrator's login"),
        ]
        for changes, words in cases:
            self.play(fails=words, **changes)
            self.assertEqual(aap.writes, [])


if __name__ == "__main__":
    unittest.main()
