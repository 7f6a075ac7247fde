"""Lightning's Trainer runs one step on one batch. The modules are the real ones."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any, NoReturn

import torch

from forewarn_probe import channel, doubts
from forewarn_probe.engine import calls, layers
from forewarn_probe.engine.hollow.trees import leaves
from forewarn_probe.protocol import Doubt
from forewarn_probe.stand_ins import precision
from forewarn_probe.stand_ins.hooks import nothing, when_imported

PACKAGES = ("lightning.pytorch", "pytorch_lightning")

_STATE = {
    "current_epoch": 0, "global_step": 0, "global_rank": 0, "local_rank": 0, "node_rank": 0, "world_size": 1,
    "num_devices": 1, "num_nodes": 1, "is_global_zero": True, "training": True, "sanity_checking": False,
}  # fmt: skip
# These run before the first step, and may prepare what it needs.
_SKIPPED_HOOKS = (
    "configure_optimizers", "on_fit_start", "on_train_start", "on_train_epoch_start", "on_train_batch_start",
    "prepare_data",
)  # fmt: skip
_DTYPES = {"16": torch.float16, "bf16": torch.bfloat16, "64": torch.float64}


def install() -> None:
    for package in PACKAGES:
        when_imported(f"{package}.trainer.trainer", lambda module: _change_trainer(module.Trainer))
        when_imported(f"{package}.core.module", lambda module: _change_module(module.LightningModule))


def _change_trainer(trainer: Any) -> None:
    trainer.__init__, trainer.__getattr__, trainer.fit = _set_up, _ask, _fit
    trainer.optimizers = property(lambda self: self._optimizers)
    for name, value in _STATE.items():
        setattr(trainer, name, value)
    trainer.validate = trainer.test = trainer.predict = trainer.save_checkpoint = _stop


def _change_module(module: Any) -> None:
    module.log = module.log_dict = module.print = nothing
    module.load_from_checkpoint = classmethod(_load_from_checkpoint)
    module.optimizers, module.manual_backward, module.clip_gradients = _optimizers, _backward, nothing


def _optimizers(self: Any, use_pl_optimizer: bool = True) -> Any:
    """The real ones, which `toggle_optimizer` reads, but they take no step."""
    trainer = self.trainer
    if "_optimizers" not in vars(trainer):
        found: list[Any] = leaves(self.configure_optimizers(), torch.optim.Optimizer) or _stop()
        for optimizer in found:
            optimizer.step = _no_step
        trainer._optimizers = found
    return trainer._optimizers if len(trainer._optimizers) > 1 else trainer._optimizers[0]


def _no_step(closure: Any = None, **_: Any) -> Any:
    return closure() if closure else None


def _backward(self: Any, loss: Any, *args: Any, **kwargs: Any) -> None:
    with suppress(doubts.Unavailable):
        loss.backward(*args, **kwargs)


def _load_from_checkpoint(cls: type, checkpoint_path: Any, *args: Any, **kwargs: Any) -> NoReturn:
    raise doubts.Unavailable(Doubt("checkpoint", str(checkpoint_path)))


def _set_up(self: Any, **options: Any) -> None:
    self._precision = str(options.get("precision"))


def _ask(self: Any, name: str) -> Any:
    """The real properties come here too, since what they read was never set."""
    if name.startswith("__"):
        raise AttributeError(name)
    return _stop()


def _stop(*args: Any, **kwargs: Any) -> NoReturn:
    raise doubts.Unavailable(Doubt("training", ""))


def _fit(
    self: Any, model: Any, train_dataloaders: Any = None, val_dataloaders: Any = None, datamodule: Any = None, **_: Any
) -> None:
    if hasattr(train_dataloaders, "train_dataloader"):
        train_dataloaders, datamodule = None, train_dataloaders
    model._trainer, self.datamodule = self, datamodule
    if datamodule is not None:
        datamodule.trainer = self
        datamodule.setup(stage="fit")
    model.setup(stage="fit")
    getattr(model, "configure_model", nothing)()
    source = model if datamodule is None else datamodule
    batch = _first_batch(source.train_dataloader() if train_dataloaders is None else train_dataloaders)
    for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
        batch = getattr(source if _overrides(source, hook) else model, hook)(batch, 0)

    width, _dash, style = self._precision.partition("-")
    dtype = _DTYPES.get(width)
    mixed = dtype is not None and width != "64" and style != "true"
    if dtype is not None and not mixed:
        model, batch = model.to(dtype), precision.cast(batch, dtype)
    key = layers.model_key(model)
    try:
        with channel.working(key) if key else nullcontext(), torch.autocast("cuda", dtype) if mixed else nullcontext():
            takes_index = len(inspect.signature(model.training_step).parameters) > 1
            loss = model.training_step(*(batch, 0)[: 1 + takes_index])
    except (AttributeError, TypeError):
        if any(_overrides(model, hook) for hook in _SKIPPED_HOOKS if _sets_attributes(getattr(model, hook))):
            doubts.note(Doubt("left-out", ""))
        raise
    # A `forward` of the user's counts as checked only when it is called.
    if not _overrides(model, "forward"):
        calls.report_ran(model, calls.types_of(batch), calls.types_of(loss))
    loss = loss.get("loss") if isinstance(loss, Mapping) else loss
    if isinstance(loss, torch.Tensor) and model.automatic_optimization and not _overrides(model, "backward"):
        _backward(model, loss)


def _overrides(owner: object, name: str) -> bool:
    return any(name in vars(cls) for cls in type(owner).__mro__ if cls in layers.user_classes)


def _sets_attributes(hook: Any) -> bool:
    return any(each.opname == "STORE_ATTR" for each in dis.get_instructions(inspect.unwrap(hook)))


def _first_batch(loaders: Any) -> Any:
    if isinstance(loaders, Mapping):
        return {name: _first_batch(each) for name, each in loaders.items()}
    if isinstance(loaders, (list, tuple)):
        return [_first_batch(each) for each in loaders]
    for batch in loaders:
        return batch
    return _stop()
