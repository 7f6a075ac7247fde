"""Old Fourier transforms, which kept a complex number in a last dimension of two."""

from forewarn.deprecations.calls import CallText, New, NoRewrite


def rfft(call: CallText) -> New:
    call.takes("input signal_ndim normalized onesided")
    kind = "rfft" if call.literal("onesided", True) else "fft"
    return New(f"{call.torch}.view_as_real({_transform(call, kind, call['input'])})")


def irfft(call: CallText) -> New:
    call.takes("input signal_ndim normalized onesided signal_sizes")
    count = _dimensions(call)
    if "signal_sizes" in call.given:
        sizes = call["signal_sizes"]
        last = f"{call.owner('signal_sizes')}[-1]"
    else:
        shape = f"{call.again('input')}.shape"
        # With no size given, the old function chose the odd length, and the new one chooses the even.
        last = f"2 * {shape}[-2] - 1" if call.literal("onesided", True) else f"{shape}[-2]"
        sizes = f"({', '.join([*(f'{shape}[{axis}]' for axis in range(-count - 1, -2)), last])})"
    return New(_transform(call, "irfft", _complex(call) + (f", n={last}" if count == 1 else f", s={sizes}")))


def fft(call: CallText, kind: str = "fft") -> New:
    call.takes("input signal_ndim normalized")
    return New(f"{call.torch}.view_as_real({_transform(call, kind, _complex(call))})")


def ifft(call: CallText) -> New:
    return fft(call, "ifft")


def stft(call: CallText) -> New:
    if not call.is_called:
        raise NoRewrite
    return New(f"{call.torch}.view_as_real({call.torch}.stft({call.arguments('return_complex=True')}))")


def _transform(call: CallText, kind: str, arguments: str) -> str:
    suffix, dims = {1: ("", ""), 2: ("2", ""), 3: ("n", ", dim=(-3, -2, -1)")}[_dimensions(call)]
    norm = ', norm="ortho"' if call.literal("normalized", False) else ""
    return f"{call.torch}.fft.{kind}{suffix}({arguments}{dims}{norm})"


def _dimensions(call: CallText) -> int:
    count = call.literal("signal_ndim")
    if not isinstance(count, int) or not 1 <= count <= 3:
        raise NoRewrite
    return count


def _complex(call: CallText) -> str:
    return f"{call.torch}.view_as_complex({call.owner('input')}.contiguous())"
