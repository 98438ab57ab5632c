"""What the playbooks' modules accept and refuse, before any host is touched."""

import hashlib
import json
import unittest
import urllib.request
from typing import Any

from . import site
from .playbook_modules import load
from .support import Json

host_ssh, install_request, job_iso, launch_host = map(load, ["host_ssh", "install_request", "job_iso", "launch_host"])
Failure = job_iso.Failure

BODY = f"AAAAC3NzaC1lZDI1NTE5AAAAI{'A' * 43}"
KEY = f"ssh-ed25519 {BODY} Zoë's laptop"
CATALOGUE = {"debian12": {"url": "https://web.example.com/debian.qcow2", "sha256": "a" * 64}, "broken": {"url": "/x"}}


def requested(parameters: Any, template: str = "debian12") -> Json:
    text = parameters if isinstance(parameters, str) else json.dumps(parameters)
    lease = {"metadata": {"name": "web.prod"}, "spec": {"templateID": template, "templateParameters": text}}
    return install_request.check({"lease": lease, "catalogue": CATALOGUE})


class Requests(unittest.TestCase):
    def test_keys_come_from_both_fields_as_files_have_them(self) -> None:
        request = requested({"sshPublicKeys": [f"{KEY}\r\n"], "sshPublicKey": f"{KEY}1\n\n{KEY}2\n", "userData": None})
        self.assertEqual((request["keys_to_authorize"], request["hostname"]), ([KEY, f"{KEY}1", f"{KEY}2"], "web"))

    def test_what_cannot_be_honoured_is_named(self) -> None:
        for name, value in [
            ("userDataSecret", "secret-1"),
            ("imageURL", "https://web.example.com/rhel9.iso"),
            ("sshPublicKey", "-----BEGIN OPENSSH PRIVATE KEY-----"),
            ("sshPublicKeys", [7]),
            ("sshPublicKey", f"ssh-ed25519 {BODY[:-4]}"),
            ("sshPublicKey", f"ssh-rsa {BODY}"),
            ("userData", "# a comment"),
            ("userData", "#cloud-config\nusers: ["),
            ("userData", '#cloud-config\n"ssh_keys": {}'),
            ("hostname", "web_1"),
            ("hostname", "web\n"),
            ("userData", {"packages": []}),
            ("userData", "packages: [git]"),
            ("userData", "#cloud-config\nssh_keys: {}"),
        ]:
            with self.subTest(value), self.assertRaisesRegex(Failure, f'"{name}"') as refusal:
                requested({"sshPublicKeys": [KEY], name: value})
            self.assertNotIn(str(value), str(refusal.exception))

    def test_a_request_that_leads_nowhere_is_refused(self) -> None:
        for parameters, template, words in [
            ("{", "debian12", "JSON object"),
            ("[]", "debian12", "JSON object"),
            ("", "debian12", "Nobody could log in"),
            ({"userData": "#cloud-config\n"}, "debian12", "Nobody could log in"),
            ({"userData": "#" * 300_000}, "debian12", "256 KiB"),
            ({}, "rhel9", "images: broken, debian12"),
            ({}, "broken", "image_catalogue"),
        ]:
            with self.subTest(words), self.assertRaisesRegex(Failure, words):
                requested(parameters, template)


class Hosts(unittest.TestCase):
    def merged(self, **listed: Any) -> Json:
        launched = {"id": "r4", "address": "https://bmc.example.com", "serial": "7XK", "fingerprint": "sha256:ab01"}
        launched |= {"uuid": "00112233-4455-6677-8899-aabbccddeeff"}
        return launch_host.merge({"id": "r4", "launched": {**launched, "labels": {"disks": "A B"}}, "listed": listed})

    def test_another_spelling_is_no_disagreement(self) -> None:
        spellings = {"bmc_address": "BMC.example.com:443/redfish/v1/", "bmc_serial": "7xk", "bmc_fingerprint": "AB:01"}
        merged = self.merged(**spellings, bmc_uuid="33221100-5544-7766-8899-AABBCCDDEEFF", disks=["A", "B"])
        self.assertEqual(merged, self.merged())

    def test_a_disagreement_is_named_without_its_values(self) -> None:
        for name, value in [
            ("bmc_address", "http://bmc.example.com"),
            ("bmc_address", "bmc.example.com/redfish/v1/Systems/2"),
            ("bmc_serial", "8XK"),
            ("disks", "B, A"),
        ]:
            with self.subTest(value), self.assertRaisesRegex(Failure, f"disagree on the host's {name}.$"):
                self.merged(**{name: value})

    def test_the_ramdisk_needs_an_address_disks_and_an_identity(self) -> None:
        host = {"ssh_address": "[2001:db8::1]:2222", "disks": "A, B", "serial": "7XK", "uuid": ""}
        parsed = host_ssh.Host({"keys": "", "host": host})
        self.assertEqual((parsed.name, parsed.port, parsed.disks), ("2001:db8::1", "2222", ["A", "B"]))
        self.assertEqual(host_ssh.Host({"keys": "", "host": {**host, "ssh_address": "2001:db8::1"}}).name, parsed.name)
        for name, value in [("ssh_address", ""), ("ssh_address", "-V"), ("disks", []), ("serial", " ")]:
            with self.subTest(name), self.assertRaisesRegex(Failure, name):
                host_ssh.Host({"keys": "", "host": {**host, name: value}})


class Uploads(unittest.TestCase):
    def test_the_shipped_nginx_configuration_and_a_host_that_never_boots(self) -> None:
        with site.running(first_disk_mib=1) as lab:
            (lab.folder / "www/small.iso").write_bytes(job_iso.SLOT)
            source = {"url": f"{lab.web_url}/small.iso", "sha256": hashlib.sha256(job_iso.SLOT).hexdigest()}

            def publish(keys: str, **changes: Any) -> Json:
                (lab.folder / keys).mkdir()
                given = {"source": source, "folder": f"{lab.web_url}/jobs/", "keys": lab.folder / keys, "ca_file": None}
                given |= {"username": "jobs", "password": site.CREDENTIAL["UPLOAD_PASSWORD"], **changes}
                return given | job_iso.publish(given)

            refusals: list[tuple[Json, str]] = [
                ({"username": None}, "HTTP 401"),
                ({"password": "wrong"}, "HTTP 401"),
                ({"folder": lab.web_url}, "HTTP 405"),
                ({"source": {**source, "sha256": "0"}}, "SHA-256"),
            ]
            for number, (changes, words) in enumerate(refusals):
                with self.subTest(changes), self.assertRaisesRegex(Failure, words):
                    publish(str(number), **changes)

            published = publish("keys")
            with urllib.request.urlopen(published["url"]) as reply:
                self.assertIn((lab.folder / "keys/client.pub").read_bytes(), reply.read())
            with self.assertRaisesRegex(Failure, "HTTP 403"):
                job_iso.request(published, "list", published["folder"])
            with self.assertRaisesRegex(Failure, "HTTP 401"):
                job_iso.withdraw({**published, "username": None})
            job_iso.withdraw(published)
            self.assertEqual(list(lab.uploads.iterdir()), [])

            host = {"ssh_address": f"127.0.0.1:{lab.server.ssh.port}", "disks": "A", "serial": "7XK", "uuid": ""}
            with self.assertRaisesRegex(Failure, "did not boot this job's ramdisk"):
                host_ssh.Host({**published, "host": host, "boot_timeout": 0}).order("wipe", {})
