"""What an operation has to work with, whatever the device."""

from typing import NamedTuple

from wheelhook.model.events import Reporter
from wheelhook.model.settings import Settings
from wheelhook.net.client import Client
from wheelhook.plugins.manager import Plugins
from wheelhook.store.layout import Store


class Services(NamedTuple):
    settings: Settings
    plugins: Plugins
    client: Client
    store: Store
    reporter: Reporter
