"""What torchvision's transforms do to a size, for an interpreter that lacks them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from forewarn_probe.engine.hollow.tensors import stand_in
from forewarn_probe.libraries.vision import note_size, pair
from forewarn_probe.libraries.vision.pictures import ImageSize, Picture
from forewarn_probe.protocol import Doubt
from forewarn_probe.run import doubts

_KEEP_SIZE = """
    AugMix AutoAugment ColorJitter ElasticTransform GaussianBlur GaussianNoise Identity JPEG RandAugment
    RandomAdjustSharpness RandomAffine RandomAutocontrast RandomChannelPermutation RandomEqualize RandomErasing
    RandomGrayscale RandomHorizontalFlip RandomInvert RandomPerspective RandomPhotometricDistort RandomPosterize
    RandomSolarize RandomVerticalFlip ToPureTensor TrivialAugmentWide
""".split()  # noqa: SIM905


class Transform(nn.Module):
    """A module, as most real ones are, so that a model can hold it. Its calls are no examples."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *images: Any) -> Any:
        return self.forward(*images) if len(images) == 1 else self.give_up()

    def forward(self, image: Any) -> Any:
        return self.give_up()

    def give_up(self) -> Any:
        raise doubts.Unavailable(Doubt("transform", type(self).__name__))

    def size_of(self, image: Any) -> ImageSize:
        if isinstance(image, Picture):
            return image.extent
        if isinstance(image, Tensor) and image.dim() > 1:
            return ImageSize(*(1, *image.shape)[-3:])
        return (
            ImageSize(len(image.getbands()), image.height, image.width)
            if hasattr(image, "getbands")
            else self.give_up()
        )

    def changed(self, image: Any, **sides: int) -> Any:
        size = self.size_of(image)._replace(**sides)
        if not isinstance(image, Tensor):
            return Picture(*size)
        shape = (*image.shape[:-3], *size[-image.dim() :])
        return stand_in(shape, image.dtype).to(image.device)


class _SameSize(Transform):
    def forward(self, image: Any) -> Any:
        return image


class RandomRotation(Transform):
    def __init__(self, degrees: Any, interpolation: Any = None, expand: bool = False, *_: Any, **__: Any) -> None:
        super().__init__()
        self.expand = expand

    def forward(self, image: Any) -> Any:
        return self.give_up() if self.expand else image


class Compose(Transform):
    def __init__(self, transforms: Any, p: Any = None) -> None:
        super().__init__()
        self.transforms = transforms

    def forward(self, image: Any) -> Any:
        for transform in self.transforms:
            image = transform(image)
        return image


class RandomApply(Compose):
    def outcomes(self, image: Any) -> list[Any]:
        return [image, super().forward(image)]

    def forward(self, image: Any) -> Any:
        outcomes = self.outcomes(image)
        return outcomes[0] if len(set(map(self.size_of, outcomes))) == 1 else self.give_up()


class RandomChoice(RandomApply):
    def outcomes(self, image: Any) -> list[Any]:
        return [transform(image) for transform in self.transforms]


class Lambda(Transform):
    def __init__(self, lambd: Callable[[Any], Any], *types: type) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, image: Any) -> Any:
        return self.lambd(image)


class _Crop(Transform):
    def __init__(self, size: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.size = size
        note_size(size)

    def forward(self, image: Any) -> Any:
        height, width = pair(self.size)
        return self.changed(image, height=height, width=width)


class Resize(_Crop):
    def __init__(self, size: Any, interpolation: Any = None, max_size: int | None = None, *_: Any, **__: Any) -> None:
        super().__init__(size)
        self.max_size = max_size

    def forward(self, image: Any) -> Any:
        if self.size is None:
            return self.give_up()
        if not isinstance(self.size, int) and len(self.size) == 2:
            return super().forward(image)
        _, height, width = self.size_of(image)
        short = pair(self.size)[0]
        long = int(short * max(height, width) / min(height, width))
        if self.max_size is not None and long > self.max_size:
            short, long = int(self.max_size * short / long), self.max_size
        return self.changed(image, height=long if width <= height else short, width=short if width <= height else long)


class Pad(Transform):
    def __init__(self, padding: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.padding = padding

    def forward(self, image: Any) -> Any:
        left, top, right, bottom = ([self.padding] * 4 if isinstance(self.padding, int) else [*self.padding] * 4)[:4]
        _, height, width = self.size_of(image)
        return self.changed(image, height=height + top + bottom, width=width + left + right)


class Grayscale(Transform):
    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        self.num_output_channels = num_output_channels

    def forward(self, image: Any) -> Any:
        return self.changed(image, channels=self.num_output_channels)


class RGB(Transform):
    def forward(self, image: Any) -> Any:
        return self.changed(image, channels=3)


class ToImage(Transform):
    def forward(self, image: Any) -> Any:
        if isinstance(image, Tensor):
            return image
        if type(image).__module__ == "numpy":
            return torch.from_numpy(image.reshape(*image.shape[:2], -1).transpose(2, 0, 1).copy())
        if getattr(image, "mode", None) not in ("L", "P", "RGB", "RGBA"):  # The others have other dtypes.
            return self.give_up()
        return stand_in(self.size_of(image), torch.uint8)


class ToTensor(ToImage):
    def forward(self, image: Any) -> Any:
        tensor = super().forward(image)
        if tensor.dtype != torch.uint8:
            return tensor
        return stand_in(tensor.shape, torch.get_default_dtype())


class ToPILImage(Transform):
    def forward(self, image: Any) -> Any:
        return Picture(*self.size_of(ToImage()(image)))


class ToDtype(Transform):
    def __init__(self, dtype: Any = torch.float32, scale: bool = False) -> None:
        super().__init__()
        self.dtype = dtype

    def forward(self, image: Any) -> Any:
        if not isinstance(self.dtype, torch.dtype):
            return self.give_up()
        return image.to(self.dtype) if isinstance(image, Tensor) else image


class Normalize(Transform):
    def __init__(self, mean: Any, std: Any, inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std = mean, std

    def forward(self, image: Any) -> Any:
        if not isinstance(image, Tensor):
            return self.give_up()
        # Version 1 subtracts in place and version 2 broadcasts, so only the real ones can judge a misfit.
        fits = torch.as_tensor(self.mean).numel() in (1, self.size_of(image).channels)
        return image.clone() if fits else self.give_up()


_KNOWN: dict[str, Any] = {
    **{name: type(name, (_SameSize,), {}) for name in _KEEP_SIZE},
    **{name: type(name, (_Crop,), {}) for name in ("CenterCrop", "RandomCrop", "RandomResizedCrop")},
    **{cls.__name__: cls for cls in (Compose, Grayscale, Lambda, Normalize, Pad, RandomApply, RandomChoice, Resize)},
    **{cls.__name__: cls for cls in (RandomRotation, RGB, ToDtype, ToImage, ToPILImage, ToTensor)},
    "ConvertImageDtype": ToDtype,
    "PILToTensor": ToImage,
    "AutoAugmentPolicy": enum.Enum("AutoAugmentPolicy", "IMAGENET CIFAR10 SVHN"),
    "InterpolationMode": enum.Enum("InterpolationMode", "NEAREST NEAREST_EXACT BILINEAR BICUBIC BOX HAMMING LANCZOS"),
}


def look_up(name: str) -> Any:
    """One that is not known can be built, and gives up when it is called."""
    if not name[:1].isupper():
        raise ModuleNotFoundError("No module named 'torchvision'", name="torchvision")
    if name not in _KNOWN:
        _KNOWN[name] = type(name, (Transform,), {})
    return _KNOWN[name]
