"""Runs the installed actions under a real Lua, and allows them nothing that Reaper lacks."""

import inspect
import json
import time
from collections.abc import Callable

import lupa.lua53
import lupa.lua54
import pytest
from daw import Pointer, Project
from reascript import Api, Gfx
from reascript_timeline import Array

LUAS = {6: lupa.lua53, 7: lupa.lua54}
BOTH = pytest.mark.parametrize("reaper", LUAS, indirect=True, ids=["lua5.3", "lua5.4"])
SANDBOX = """
local fault = ...
local function closed(name) return function(_, key) fault(name .. " has no " .. key) end end
setmetatable(reaper, { __index = closed("reaper"), __newindex = closed("reaper") })
setmetatable(gfx, { __index = closed("gfx"), __newindex = closed("gfx") })
os.execute, os.exit, io.popen, python = nil -- The first three would stall or end Reaper.
setmetatable(_G, { __index = closed("Lua"), __newindex = closed("Lua") })
"""


class Reaper:
    def __init__(self, resources, media, version):
        self.resources, self.media, self.version = resources, media, version
        self.ext_state, self.peaks = {}, set()
        self.play_state, self.online = 0, True
        self.speed, self.slept_s = 1, 0
        self.undoing, self.frozen, self.window = None, 0, None
        self.processes, self.commands, self.orders, self.dialogs = [], [], [], []
        self.new_tab()

    def new_tab(self):
        self.project = Project(self.media)
        return self.project

    def run(self, action, typed=None, meanwhile=None):
        self.start(action, typed)
        if meanwhile:
            self.tick()
            assert self.deferred, self.boxes
            meanwhile()
        self.finish()

    def start(self, action, typed=None):
        """`typed` fills the fields whose captions start with its keys. False cancels the dialog."""
        self.typed, self.key, self.boxes, self.console = {} if typed is None else typed, 0, [], ""
        self.deferred, self.at_exit, self.faults = [], [], []
        self.lua = LUAS[self.version].LuaRuntime(
            unpack_returned_tuples=True, register_eval=False, attribute_filter=self._attribute
        )
        self.gfx = self._table(Gfx(self), x=0, y=0, mouse_x=0, mouse_y=0, mouse_cap=0)
        self.lua.globals().reaper, self.lua.globals().gfx = self._table(Api(self)), self.gfx
        self.lua.execute(SANDBOX, self._fault)
        (script,) = (self.resources / "Scripts" / "mmsep").glob(f"mmsep - {action}*.lua")
        self.lua.globals().dofile(str(script))

    def tick(self):
        waiting, self.deferred = self.deferred, []
        for function in waiting:
            function()
        if not self.deferred:
            self.terminate()
        assert not self.faults, self.faults
        assert not self.undoing and not self.frozen
        assert not any("stack traceback" in box for box in self.boxes), self.boxes

    def tick_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self.deferred, f"the action ended: {self.boxes}"
            assert time.monotonic() < deadline, self.window
            time.sleep(0.01)
            self.tick()

    def terminate(self):
        waiting, self.at_exit, self.deferred, self.window = self.at_exit, [], [], None
        for function in waiting:
            function()

    def finish(self):
        self.tick_until(lambda: not self.deferred)
        while self.processes:
            self.processes.pop().wait(120)
        assert not [path for path in self.resources.glob("Data/mmsep/*") if path.is_file()]

    def shows(self, words):
        return any(words in line for line in self.window or ())

    def fill_in(self, title, fields):
        self.dialogs.append((title, dict(fields)))
        if self.typed is False:
            return None
        for start, text in self.typed.items():
            (caption,) = (caption for caption in fields if f"{caption} ".startswith(f"{start} "))
            fields[caption] = text
        return list(fields.values())

    def launched(self, command, job):
        self.commands.append(command)
        self.orders.append(json.loads(job))

    def _table(self, api, **variables):
        names = [name for name in dir(api) if not name.startswith("_")]
        calls = {name: self._strict(name, getattr(api, name)) for name in names}
        return self.lua.table_from(calls | variables)

    def _strict(self, name, method):
        kinds = [
            parameter.annotation for parameter in inspect.signature(method).parameters.values()
        ]

        def call(*arguments):
            try:
                made = method(*(self._read(*pair) for pair in zip(kinds, arguments, strict=True)))
            except Exception as error:
                self._fault(f"{name}{arguments}: {error!r}")
            return tuple(map(self._opaque, made)) if type(made) is tuple else self._opaque(made)

        return call

    def _read(self, kind, value):
        if kind is Project and type(value) is int and value == 0:
            return self.project
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        if kind is Callable:
            assert LUAS[self.version].lua_type(value) == "function"
        elif kind is not object:
            assert type(value) in ((int, float) if kind is float else (kind,)), f"not {kind}"
            assert not isinstance(value, Pointer) or value.alive, "a dead pointer"
        return value

    def _opaque(self, value):
        """Lua may not index it, but through `_attribute`."""
        return LUAS[self.version].as_attrgetter(value) if isinstance(value, Pointer) else value

    def _attribute(self, owner, name, setting):
        if setting or not (isinstance(owner, Array) and name in ("clear", "table")):
            self._fault(f"userdata has no {name}")
        return name

    def _fault(self, text):
        """Kept as well as raised, since the script catches errors."""
        self.faults.append(text)
        raise RuntimeError(text)
