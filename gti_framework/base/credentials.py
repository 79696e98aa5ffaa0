"""Removal of solver credentials from settings before they are saved or displayed."""

import re
from collections.abc import Mapping
from typing import Any

CREDENTIAL_KEY_PATTERN = re.compile(
    r"(secret|(secret|api|access)_?key|password|token|access_?id|licen[cs]e_?id)$", re.IGNORECASE
)
URL_USERINFO_PATTERN = re.compile(r"://[^/\s]*@")


def remove_credentials(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without secret keys, such as Gurobi's WLSSecret, or URLs that contain a login."""
    return {
        key: remove_credentials(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not CREDENTIAL_KEY_PATTERN.search(str(key))
        and not (isinstance(value, str) and URL_USERINFO_PATTERN.search(value))
    }
