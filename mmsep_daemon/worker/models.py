"""The engines that this worker has loaded. They stay loaded from job to job."""

import pkgutil

from mmsep_daemon.engines import catalogue
from mmsep_daemon.engines.device import choose_device
from mmsep_daemon.engines.interface import Engine
from mmsep_daemon.link import Ready


class Models:
    def __init__(self) -> None:
        self._device = choose_device()
        self._loaded: dict[str, Engine] = {}

    def get(self, name: str | None) -> Engine:
        entry = catalogue.find(name)
        if entry.info.name not in self._loaded:
            self._loaded[entry.info.name] = pkgutil.resolve_name(entry.engine)(self._device)
        return self._loaded[entry.info.name]

    def summary(self) -> Ready:
        return Ready(self._device.type, tuple(self._loaded))
