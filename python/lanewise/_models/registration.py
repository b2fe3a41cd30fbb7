"""Makes attn_implementation="lanewise" known to transformers, without importing that early."""

import sys
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_MODELS = "transformers.modeling_utils"


def _register() -> None:
    import_module("lanewise._models.attention").register()


class _AfterImport(MetaPathFinder):
    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        if fullname != _MODELS:
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(fullname)
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            execute(module)
            _register()

        spec.loader.exec_module = execute_and_register
        return spec  # type: ignore[no-any-return]


def register_with_transformers() -> None:
    if _MODELS in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterImport())
