"""Reads the settings of the set-up, and prints those of the daemon."""

from __future__ import annotations

import grp
import json
import os
import re
from pathlib import Path

import yaml
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.utils.display import Display

from .api import Api, Failure, Json, Refusal, read_secret

SETTINGS = ArgumentSpecValidator(
    {
        "url": {"required": True},
        "ca_file": {},
        "insecure": {"type": "bool", "default": False},
        "admin_username": {},
        "admin_password_file": {},
        "admin_token_file": {},
        "token_file": {"required": True},
        "token_group": {},
        "project_url": {"required": True},
        "project_branch": {"default": ""},
        "project_credential": {},
        "playbook_folder": {"default": "config/playbooks"},
        "bmc_username": {"required": True},
        "bmc_password_file": {"required": True},
        "upload_username": {"default": ""},
        "upload_password_file": {},
        "template_variables": {"type": "dict", "required": True},
        "organization": {"default": "hostleased"},
        "service_user": {"default": "hostleased"},
        "template_prefix": {"default": "osac"},
        "kind": {"choices": ["HostLease", "BareMetalInstance"], "default": "HostLease"},
    },
    required_one_of=[("admin_password_file", "admin_token_file")],
    mutually_exclusive=[("admin_password_file", "admin_token_file"), ("ca_file", "insecure")],
    required_by={"admin_password_file": "admin_username", "upload_password_file": "upload_username"},
)


def read(path: Path) -> Json:
    try:
        written = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        # The error's own text quotes the file, which might be one of the secrets, named by mistake.
        place = getattr(error, "problem_mark", None)
        raise Failure(f"{path} is not valid YAML{f', at line {place.line + 1}' if place else ''}.") from None
    if not isinstance(written, dict):
        raise Failure(f"{path} must hold settings, as the settings.yml beside this playbook does.")
    given = {str(name): value for name, value in written.items() if value not in (None, "")}
    if given.get("insecure") is False:
        del given["insecure"]
    checked = SETTINGS.validate(given)
    if unknown := sorted(checked.unsupported_parameters):
        raise Failure(f"{path} has unknown settings: {', '.join(unknown)}.")
    if checked.error_messages:
        raise Failure(f"{path}: {'; '.join(checked.error_messages)}.")
    settings = checked.validated_parameters
    for name, value in settings.items():
        if name.endswith("_file") and value:
            settings[name] = os.path.abspath(path.parent / os.path.expanduser(value))
    # YAML has dates, and JSON has not.
    return json.loads(json.dumps(settings, default=str))


def check(settings: Json) -> None:
    if not re.match(r"https?://[^/@]+(/|$)", settings["url"]):
        raise Failure("url must begin with https:// or http://, and hold no login.")
    if re.match(r"https?://[^/]*@|[a-z+]+://[^/]*:[^/]*@", settings["project_url"]):
        raise Failure("project_url must hold no login. Name a credential in project_credential.")
    for name in ("bmc_password_file", "upload_password_file"):
        if settings[name]:
            read_secret(settings[name])
    if settings["ca_file"] and not os.path.isfile(settings["ca_file"]):
        raise Failure(f"ca_file: there is no file {settings['ca_file']}.")
    token = Path(settings["token_file"])
    if not os.access(token if token.exists() else token.parent, os.W_OK) or token.is_dir():
        raise Failure(f"token_file: cannot write {token}.")
    if [*settings.values()].count(settings["token_file"]) > 1:
        raise Failure("token_file must be a file of its own.")
    if settings["token_group"]:
        try:
            grp.getgrnam(settings["token_group"])
        except KeyError:
            raise Failure(f"token_group: this machine has no group {settings['token_group']}.") from None


def load(path: str) -> Json:
    """Checks the settings, the files that they name and the administrator's login, before anything is made."""
    settings = read(Path(path))
    check(settings)
    server = {name: value for name, value in settings.items() if name.startswith(("admin_", "ca_file", "insecure"))}
    server["site"] = re.sub(r"(?<!/)/api(/.*)?$|/?#.*", "", settings["url"]).rstrip("/")
    try:
        server["gateway"] = "apis" in Api(server, login="").call("GET", "/api/")
    except Refusal as refusal:
        raise Failure(f"url: found no API at {server['site']}. {refusal}") from None

    api = Api(server)
    admin = api.me()
    if not admin:
        raise Failure("AAP rejects the administrator's login. Correct the settings that begin with admin_.")
    if not admin["is_superuser"]:
        raise Failure(f"{admin['username']} is not a superuser, and only one can make a credential type.")

    credential = None
    if name := settings["project_credential"]:
        credential = api.find(api.home("credentials"), {"name": name, "credential_type__kind": "scm"})
        if not credential:
            raise Failure(f"project_credential: AAP has no Source Control credential named {name}.")
    return {"settings": settings, "server": server, "project_credential": credential and credential["id"]}


def print_table(keys: Json) -> Json:
    """Prints TOML that can be pasted, which `debug` would quote and escape."""
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items()]
    Display().display("\n".join(["", "[aap]", *lines, "", ""]))
    return {}
