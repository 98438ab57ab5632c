"""Loads the playbooks' modules as Ansible would."""

import importlib
import sys
from types import ModuleType

import ansible.module_utils

from .support import REPOSITORY

ansible.module_utils.__path__.append(str(REPOSITORY / "config/playbooks/module_utils"))
sys.path.append(str(REPOSITORY / "config/playbooks/library"))


def load(name: str) -> ModuleType:
    return importlib.import_module(name)
