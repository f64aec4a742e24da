"""Two networks for 8 x 8 images of digits."""

from torch import Tensor, nn
from torch.nn import functional

CLASSES = 10


class ConvBlock(nn.Module):
    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels_out)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.norm(self.conv(x)))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = ConvBlock(channels, channels)
        self.second = ConvBlock(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x))


class DigitsCnn(nn.Module):
    """A small residual classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = ConvBlock(1, 24)
        self.stage1 = ResidualBlock(24)
        self.downsample = nn.MaxPool2d(2)
        self.widen = ConvBlock(24, 48)
        self.stage2 = ResidualBlock(48)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Linear(48, CLASSES)

    def forward(self, image: Tensor) -> Tensor:
        features = self.stage2(self.widen(self.downsample(self.stage1(self.stem(image)))))
        return self.classifier(self.pool(features).flatten(1))

    def loss(self, image: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self(image), labels)


class Encoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = ConvBlock(1, 16)
        self.second = ConvBlock(16, 32)
        self.downsample = nn.MaxPool2d(2)
        self.project = nn.Linear(32 * 4 * 4, width)

    def forward(self, image: Tensor) -> Tensor:
        return self.project(self.downsample(self.second(self.first(image))).flatten(1))


class Decoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand = nn.Linear(width, 32 * 4 * 4)
        self.upsample = nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1)
        self.pixels = nn.Conv2d(16, 1, 3, padding=1)

    def forward(self, code: Tensor) -> Tensor:
        features = functional.relu(self.expand(code)).reshape(-1, 32, 4, 4)
        return self.pixels(functional.relu(self.upsample(features))).sigmoid()


class MultiHead(nn.Module):
    """One encoder that feeds class logits, a reconstruction, a unit-length embedding and the predicted digit."""

    RECONSTRUCTION_WEIGHT = 20

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.encoder = Encoder(width)
        self.classifier = nn.Linear(width, CLASSES)
        self.decoder = Decoder(width)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        code = self.encoder(image)
        logits = self.classifier(code)
        return logits, self.decoder(code), code / code.norm(dim=1, keepdim=True), logits.argmax(dim=1)

    def loss(self, image: Tensor, labels: Tensor) -> Tensor:
        logits, reconstruction, _, _ = self(image)
        pixel_loss = functional.mse_loss(reconstruction, image)
        return functional.cross_entropy(logits, labels) + self.RECONSTRUCTION_WEIGHT * pixel_loss
