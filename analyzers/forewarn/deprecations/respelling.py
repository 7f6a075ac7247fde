"""Old calls that need only another name or another argument."""

import ast

from forewarn.deprecations.calls import CallText, New, NoRewrite, Rewrite


def renamed(old: str, new: str) -> Rewrite:
    module, _, name = new.rpartition(".")

    def rewrite(call: CallText) -> New:
        function, owner = call.function, call.torch + module.removeprefix("torch")
        # Within one module, the user's own name for it stays.
        if old.rpartition(".")[0] == module and isinstance(function, ast.Attribute):
            owner = owner if function.value in call.positional else call.code(function.value)
        return New(f"{owner}.{name}" + f"({call.arguments()})" * call.is_called)

    return rewrite


def hundred_steps(call: CallText) -> New:
    return New(f"{call.code(call.function)}({call.arguments('steps=100')})")


def inclusive_range(call: CallText) -> New:
    call.takes("start end")
    code = f"{call.torch}.arange({call['start']}, {call.owner('end')} + 1, dtype={call.torch}.get_default_dtype())"
    whole = all(isinstance(each, ast.Constant) and isinstance(each.value, int) for each in call.given.values())
    return New(code, "" if whole else "is the same for whole numbers only")


def reduction(position: int) -> Rewrite:
    """`position` is that of `size_average`, which may be given without its name."""

    def rewrite(call: CallText) -> New:
        old = ("size_average", "reduce")
        call.given = {each.arg or "": each.value for each in call.keywords}
        is_starred = "" in call.given or any(isinstance(each, ast.Starred) for each in call.positional)
        if "reduction" in call.given or is_starred or len(call.positional) > position + 1:
            raise NoRewrite
        if len(call.positional) > position:
            call.given["size_average"] = call.positional.pop()
        average, reduce = (value is None or bool(value) for value in map(call.literal, old))
        mode = "none" if not reduce else "mean" if average else "sum"
        arguments = call.arguments(f'reduction="{mode}"', without=old)
        return New(f"{call.code(call.function)}({arguments})")

    return rewrite


def quiet(call: CallText) -> New:
    call.given = {each.arg or "": each.value for each in call.keywords}
    caveat = "" if call["verbose"] == "False" else "no longer prints the rate"
    return New(f"{call.code(call.function)}({call.arguments(without=('verbose',))})", caveat)


def upsampling(options: str, layer: bool) -> Rewrite:
    def rewrite(call: CallText) -> New:
        call.takes("size scale_factor" if layer else "input size scale_factor")
        name = "Upsample" if layer else "interpolate"
        owner = f"{call.torch}.nn" if layer else f"{call.torch}.nn.functional"
        owner = call.code(call.function.value) if isinstance(call.function, ast.Attribute) else owner
        return New(f"{owner}.{name}({call.arguments(options)})")

    return rewrite


def on_device(name: str, device: str, parameters: str) -> Rewrite:
    def rewrite(call: CallText) -> New:
        call.takes(parameters)
        return New(f'{call.torch}.amp.{name}("{device}"{call.passed(*parameters.split())})')

    return rewrite


def amp_decorator(name: str) -> Rewrite:
    def rewrite(call: CallText) -> New:
        arguments = call.arguments('device_type="cuda"')
        return New(f"{call.torch}.amp.{name}({arguments})")

    return rewrite
