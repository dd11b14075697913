"""The engines of this worker. Their networks stay in the pool from job to job."""

import pkgutil
from typing import Any

from mmsep_daemon.engines import catalogue
from mmsep_daemon.engines.device import all_devices, open_device
from mmsep_daemon.engines.pool import Pool
from mmsep_daemon.link import Ready
from mmsep_daemon.worker.task import Model
from mmsep_protocol.home import Home
from mmsep_protocol.messages import Generate, Separate


class Models:
    def __init__(self, home: Home, device: str = "") -> None:
        self._home = home
        self._devices = all_devices()
        self.device = open_device(device or self._devices[0])
        self._pool = Pool(self.device)
        self._engines: dict[tuple[str, str], tuple[catalogue.Entry, Any]] = {}

    def get(self, request: Separate | Generate) -> Model:
        entry = catalogue.choose(request, self._home)
        key = entry.info.name, entry.engines[type(request).__name__.lower()]
        if key in self._engines and self._engines[key][0].stamps != entry.stamps:
            self._pool.forget(entry.info.name)  # It was removed, and added again.
        if key not in self._engines or self._engines[key][0] != entry:
            self._engines[key] = entry, pkgutil.resolve_name(key[1])(entry, self._pool)
        return Model(entry.info.name, self.device.type, self._engines[key][1])

    def summary(self) -> Ready:
        return Ready(str(self.device), self._pool.models, self._devices)
