"""The gateway that is kept running, with a path per device."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from wheelhook.gateway.index.app import Gateway, Observer
from wheelhook.gateway.index.offers import ListingRules, Listings, Offer, stale_warning
from wheelhook.model.errors import WheelhookError
from wheelhook.store.threads import Pool

if TYPE_CHECKING:
    from wheelhook.api.session import Session

# Long enough for a fleet that starts together to share one lookup.
_RULES = ListingRules(seconds=3, most_projects=64)
_JUDGES, _JUDGING_SECONDS = 4, 0.3


class _Log(Observer):
    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._judges = Pool(_JUDGES)

    def answered(self, client: str, request: str, status: int) -> None:
        self._write(f"{client} {request} {status}")

    def admit(self, listings: Listings, offer: Offer, *, whole: bool) -> None:
        """Warn of a stale file. That asks upstream, which must not hold up a cached file."""
        done = threading.Event()

        def warn_if_stale() -> None:
            with contextlib.suppress(Exception):
                if stop := listings.stop_for(offer):
                    self._write(f"warning: {stale_warning(offer, stop)}")
            done.set()

        if whole:
            self._judges.submit(warn_if_stale)
            done.wait(_JUDGING_SECONDS)

    def failed(self, error: WheelhookError) -> None:
        self._write(f"error: {error}")


def fleet_gateway(session: Session, log: Callable[[str], object]) -> Gateway:
    """Without a device in its path, a request is for the session's own."""
    by_device = {"": Listings(session.mirror(), _RULES)}
    lock = threading.Lock()

    def listings_for(prefix: str, user_agent: str) -> Listings:
        name = prefix.strip().lower()
        with lock:
            if name not in by_device:
                by_device[name] = Listings(session.mirror(device=name), _RULES)
            return by_device[name]

    return Gateway(listings_for, _Log(log))
