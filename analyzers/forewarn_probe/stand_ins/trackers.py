"""Trackers and plots do nothing, installed or not."""

from __future__ import annotations

import dis
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from forewarn_probe.stand_ins import packages

_PACKAGES = (
    "aim", "clearml", "comet_ml", "IPython.display", "matplotlib", "mlflow", "mpl_toolkits", "neptune", "plotly",
    "pylab", "seaborn", "swanlab", "tensorboard_logger", "tensorboardX",
    "torch.utils.tensorboard", "trackio", "visdom", "wandb",
)  # fmt: skip


class Inert:
    """It takes any call, and has any member."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "__version__":
            raise AttributeError(name)
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self

    def __iter__(self) -> Iterator[Inert]:
        """`figure, (left, right) = subplots(1, 2)` takes as many as it names."""
        caller = sys._getframe(1)
        step = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        return iter([self] * (step[1] if step[0] == dis.opmap["UNPACK_SEQUENCE"] else 2))

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (Inert,)

    def __exit__(self, *_: object) -> None:
        return None

    def __format__(self, _: str = "") -> str:
        return "run"

    def __len__(self) -> int:
        return 2

    __str__ = __fspath__ = __format__
    __enter__ = __getitem__ = __setitem__ = __add__ = __radd__ = __mul__ = __rmul__ = __or__ = __ror__ = __call__


class _Settings(dict[str, Any]):
    """`wandb.config`, which scripts read their own settings back from."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"'{Inert.__name__}' object has no attribute {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, values: Any = (), *_: Any, **__: Any) -> None:  # type: ignore[override]
        super().update(values if isinstance(values, Mapping) else getattr(values, "__dict__", {}))


class _Wandb(Inert):
    def __init__(self) -> None:
        self.config = _Settings()

    def init(self, *args: Any, config: Any = None, **kwargs: Any) -> _Wandb:
        self.config.update(config)
        return self

    def agent(self, sweep: Any, function: Any = None, *args: Any, **kwargs: Any) -> None:
        if function:
            function()


def install() -> None:
    packages.inert.update(dict.fromkeys(_PACKAGES, Inert()), wandb=_Wandb())
