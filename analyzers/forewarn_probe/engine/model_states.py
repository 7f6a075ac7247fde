"""A model's state at an export call. Targets are asked when the program has ended, and may have changed it since."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from forewarn_probe.protocol import Doubt
from forewarn_probe.run.doubts import Unavailable

_PLAIN = (bool, int, float, str, type(None))


class ModelState:
    """Its layers, modes and plain settings. It keeps no tensors, since a run's memory is counted by their lives."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._layers = [(each, dict(each._modules)) for each in model.modules()]
        self.settings = [_settings_of(each) for each in model.modules()]
        self._weights = self._types()

    @contextmanager
    def restored(self) -> Iterator[None]:
        """Put the model back as it was for a while. Raises `Unavailable` if its weights have other types by now."""
        later: list[tuple[nn.Module, dict[str, Any]]] = []
        try:
            for (module, layers), settings in zip(self._layers, self.settings):
                earlier = {name: value for name, value in settings.items() if name in vars(module)}
                earlier["_modules"] = type(module._modules)(layers)
                later.append((module, {name: vars(module)[name] for name in earlier}))
                vars(module).update(earlier)
            if self._types() != self._weights:
                raise Unavailable(Doubt("unfollowed", "a model whose weights change type or shape after its export"))
            yield
        finally:
            for module, values in later:
                vars(module).update(values)

    def _types(self) -> list[object]:
        weights = self._model.named_parameters()
        return [(name, each.dtype, nn.parameter.is_lazy(each) or each.shape) for name, each in weights]


def _settings_of(module: nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if type(value) in _PLAIN}
