"""The two networks. Each takes crops as (n, plane, y, x), from -1 to 1, and gives a score for each class."""

# Without the `deep` extra, torch has no types.
# mypy: allow-subclassing-any, no-warn-unused-ignores

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from neuroplex.errors import InputError
from neuroplex.geometry import Array

RESNET_WEIGHTS = "resnet18.a1_in1k"
RESNET_SIDE_PX = 224


def _convolution(n_in: int, n_out: int, *, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(n_in, n_out, 3, stride, padding=1, bias=False), nn.BatchNorm2d(n_out))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = _convolution(width, width), _convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu_(self.second(torch.relu_(self.first(features))) + features)


class Compact(nn.Module):
    """A small residual network for crops at their own size."""

    def __init__(self, n_planes: int, n_classes: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            _convolution(n_planes, 16, stride=2),
            nn.ReLU(inplace=True),
            _convolution(16, 32, stride=2),
            nn.ReLU(inplace=True),
            _Residual(32),
            _convolution(32, 32, stride=2),
            nn.ReLU(inplace=True),
            _Residual(32),
        )
        self.head = nn.Linear(32, n_classes)

    def forward(self, crops: Tensor) -> Tensor:
        scores: Tensor = self.head(self.body(crops).mean(dim=(2, 3)))
        return scores


def build(network: str, *, n_planes: int, n_classes: int, pretrained: bool = False) -> nn.Module:
    """A network on the best device. `pretrained` starts ResNet-18 from ImageNet, which is downloaded once."""
    model = Compact(n_planes, n_classes) if network == "compact" else _resnet(n_planes, n_classes, pretrained)
    model.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _resnet(n_planes: int, n_classes: int, pretrained: bool) -> nn.Module:
    import timm

    try:
        body = timm.create_model(RESNET_WEIGHTS, pretrained=pretrained, in_chans=n_planes, num_classes=n_classes)
    except Exception as error:  # the hub's client raises its own kinds, and those of whichever HTTP library it uses
        if not pretrained:
            raise
        raise InputError(
            f"Cannot get the ImageNet weights timm/{RESNET_WEIGHTS} from Hugging Face ({type(error).__name__}). "
            "Connect to the internet, point HF_HOME at a cache that holds them, or train the compact network."
        ) from None
    return nn.Sequential(nn.Upsample(RESNET_SIDE_PX, mode="bilinear"), body)


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def as_input(crops: Array) -> Tensor:
    """8-bit crops on the device, normalised with a mean and a standard deviation of half their range."""
    pixels = torch.from_numpy(crops).to(device()).contiguous(memory_format=torch.channels_last)
    return pixels.float().div_(127.5).sub_(1)


def as_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
