"""`Trainer` and accelerate run their own loops on one CPU device. `Trainer` takes three steps."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from forewarn_probe.diagnosis import evidence
from forewarn_probe.engine import calls, stages
from forewarn_probe.engine.cuda import placement
from forewarn_probe.engine.record import running
from forewarn_probe.flow.trace import ABOUT_VALUES
from forewarn_probe.protocol import Doubt, Unknown
from forewarn_probe.runtime import doubts, patches, places
from forewarn_probe.runtime.imports import when_imported
from forewarn_probe.stand_ins import library_loops
from forewarn_probe.stand_ins.trackers import Inert
from forewarn_probe.torch_compat.internals import tree_map_only

# Each needs a GPU, a cluster, a compiler or a server, and changes no shape.
_ON_THIS_MACHINE = {
    "auto_find_batch_size": False, "ddp_backend": None, "deepspeed": None, "disable_tqdm": True, "fsdp": "",
    "fsdp_config": None, "push_to_hub": False, "report_to": "none", "skip_memory_metrics": True, "tf32": None,
    "torch_compile": False, "torch_compile_backend": None, "torch_compile_mode": None, "use_cpu": True,
    "use_liger_kernel": False,
}  # fmt: skip
_SHARDING = ("deepspeed_plugin", "fsdp_plugin", "megatron_lm_plugin")
_PLUGINS = (*_SHARDING, "dynamo_backend", "dynamo_plugin", "log_with")
_UNCOUNTED: dict[str, Unknown] = {
    "auto_find_batch_size": "plugin", "deepspeed": "plugin", "fp16": "precision", "fsdp": "plugin",
    "torch_compile": "compile", "use_liger_kernel": "plugin",
}  # fmt: skip
_MOST_BYTES = 1 << 27


def install() -> None:
    when_imported("accelerate.accelerator", _change_accelerator)
    when_imported("transformers.training_args", lambda it: patches.wrap(it.TrainingArguments, "__post_init__", _settle))
    when_imported("transformers.trainer", _change_trainer)


def _change_accelerator(module: Any) -> None:
    def start(real: Callable[..., None], *args: Any, **options: Any) -> None:
        real(*args, **{name: value for name, value in options.items() if name not in _PLUGINS})
        args[0].forewarn_has_gpu = not options.get("cpu")
        if any(options.get(name) for name in _SHARDING):
            stages.cannot_count("plugin")
        # `Trainer` always passes a plug-in for the compiler, and turns it off.
        compiler = options.get("dynamo_backend") or getattr(options.get("dynamo_plugin"), "backend", "no")
        if compiler.lower() != "no":
            stages.cannot_count("compile")
        if options.get("mixed_precision") in ("fp16", "fp8"):
            stages.cannot_count("precision")

    def prepare(real: Callable[..., Any], accelerator: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if accelerator.forewarn_has_gpu:
            placement.offer(model)
        return real(accelerator, model, *args, **kwargs)

    patches.wrap(module.Accelerator, "prepare_model", prepare)
    patches.wrap(module.Accelerator, "__init__", start)
    patches.put(module.Accelerator, get_tracker=Inert())


def _settle(real: Callable[[Any], None], arguments: Any) -> None:
    asked = dict(vars(arguments))
    vars(arguments).update({name: value for name, value in _ON_THIS_MACHINE.items() if name in vars(arguments)})
    real(arguments)
    arguments.forewarn_has_gpu = not asked.get("use_cpu")
    for name, unknown in _UNCOUNTED.items():
        if asked.get(name):
            stages.cannot_count(unknown)
    if any(word in arguments.optim.value for word in ("bit", "paged", "apex")):
        arguments.optim = type(arguments.optim)("adamw_torch")
        stages.cannot_count("quantised")


def _change_trainer(module: Any) -> None:
    class Shortener(module.TrainerCallback):  # type: ignore[misc]
        steps = 0

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            self.steps += 1
            if self.steps >= library_loops.TURNS and state.global_step < state.max_steps:
                library_loops.note_cut()
                control.should_training_stop = control.should_log = True
                control.should_evaluate |= args.eval_strategy == "steps"
                control.should_save |= args.save_strategy == "steps"

    def train(real: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
        # In front, so that the user's callbacks see what it has decided.
        trainer.callback_handler.callbacks.insert(1, Shortener())
        try:
            with patches.swapped([(trainer.args, "gradient_accumulation_steps", 1)]):
                return _with_doubts_last(real, trainer, *args, **kwargs)
        finally:
            trainer.remove_callback(Shortener)

    def set_up(real: Callable[..., Any], trainer: Any) -> None:
        real(trainer)
        trainer.accelerator.forewarn_has_gpu = getattr(trainer.args, "forewarn_has_gpu", True)

    patches.wrap(module.Trainer, "create_accelerator_and_postprocess", set_up)
    patches.wrap(module.Trainer, "train", train)
    patches.wrap(module.Trainer, "evaluate", _with_doubts_last)
    patches.wrap(module.Trainer, "predict", _predict)
    patches.wrap(module.Trainer, "push_to_hub", lambda real, trainer, *args, **kwargs: trainer.save_model())


def _with_doubts_last(real: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What the trainer reads of a loss, or leaves out of a loader, has no bearing on the model's next batch."""
    caller, note, held = next(places.user_frames(), None), doubts.outside_trials, doubts.Ledger()
    if note is None:
        return real(*args, **kwargs)

    def hold(doubt: Doubt) -> None:
        if doubt.kind in ABOUT_VALUES and not running and next(places.user_frames(), None) is caller:
            held[doubt] = None
        else:
            note(doubt)

    try:
        with patches.swapped([(doubts, "outside_trials", hold)]):
            result = real(*args, **kwargs)
    except Exception as error:
        # A metric's name that the trainer looks for in vain is no matter of values.
        if not calls.trail(error) and (places.raised_in(error) or not isinstance(error, KeyError)):
            evidence.attach(error, held)
        raise
    doubts.inherit(held)
    return result


def _predict(real: Callable[..., Any], trainer: Any, test_dataset: Any, *args: Any, **kwargs: Any) -> Any:
    """The batches that were left out are filled in with copies, as those of the user's own loops are."""
    output, numpy = _with_doubts_last(real, trainer, test_dataset, *args, **kwargs), sys.modules["numpy"]
    rows = len(test_dataset) if hasattr(test_dataset, "__len__") else 0

    def filled(array: Any) -> Any:
        fits = array.ndim and 0 < len(array) < rows and array[0].nbytes * rows < _MOST_BYTES
        return numpy.resize(array, (rows, *array.shape[1:])) if fits else array

    return tree_map_only(numpy.ndarray, filled, output)
