"""A policy plugin: takes only wheels whose licence is on a list.

[plugin.licence-policy]
allow = ["MIT", "BSD-3-Clause", "Apache-2.0"]
"""

import re

from wheelhook import Cause, Settings, Verdict, Wheel, hookimpl


@hookimpl
def wheelhook_inspect(wheel: Wheel, settings: Settings) -> Verdict | None:
    own_settings = settings.plugin.get("licence-policy", {})
    allowed = {name.lower() for name in own_settings.get("allow", ["MIT"])}
    metadata = wheel.metadata
    licence = metadata.get("License-Expression") or metadata.get("License") or "unstated"
    # One allowed choice is enough for a plain OR. Anything else needs all of its parts allowed.
    parts = [part.strip("() ").lower() in allowed for part in re.split(r" OR | AND ", licence)]
    if all(parts) or (any(parts) and " AND " not in licence):
        return None
    hint = "To permit it, add it to `allow` under [plugin.licence-policy]."
    message = f"its licence, {licence[:60]}, is not allowed"
    return Verdict.reject("licence", message, hint=hint, cause=Cause.FORBIDDEN)
