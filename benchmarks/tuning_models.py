"""Training steps as a user would write them, with no knobs. `tiny` makes each small enough for a dry run on a CPU."""

import contextlib
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, Dataset

Step = Callable[[], Tensor]
CLASSES = 100


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _training(model: nn.Module, loss_of_a_batch: Step) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> Tensor:
        loss = loss_of_a_batch()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


class _Residual(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        return functional.relu(images + super().forward(images))


def _resnet(widths: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for before, width in itertools.pairwise([3, *widths]):
        layers += [nn.Conv2d(before, width, 3, stride=2, padding=1), nn.BatchNorm2d(width), nn.ReLU()]
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        layers.append(_Residual(first, nn.BatchNorm2d(width), nn.ReLU(), second, nn.BatchNorm2d(width)))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES))


def convolutional(tiny: bool = False) -> Step:
    """A residual network in fp32, on a batch that stays on the device."""
    batch, side, widths = (4, 16, [8]) if tiny else (128, 224, [64, 128, 256, 512])
    with torch.device(_device()):
        model, images, labels = _resnet(widths), torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,))
    return _training(model, lambda: functional.cross_entropy(model(images), labels))


def transformer(tiny: bool = False) -> Step:
    """torch's own encoder in fp32."""
    batch, length, width, depth = (2, 16, 64, 1) if tiny else (32, 256, 512, 6)
    with torch.device(_device()):
        layers = [nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True) for _ in range(depth)]
        model = nn.Sequential(*layers, nn.Linear(width, CLASSES))
        inputs, labels = torch.randn(batch, length, width), torch.randint(CLASSES, (batch * length,))
    return _training(model, lambda: functional.cross_entropy(model(inputs).flatten(0, 1), labels))


class _Pictures(Dataset):
    """Each picture is cut from a larger one, scaled and normalised."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._originals = torch.randint(256, (16, 3, 4 * side, 4 * side), dtype=torch.uint8)

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        margin = index % (self._side // 2)
        cut = self._originals[index % len(self._originals), :, margin:, margin:].float()
        picture = functional.interpolate(cut[None], self._side, mode="bilinear")[0]
        return (picture - picture.mean()) / picture.std(), index % CLASSES


def loader(tiny: bool = False) -> Step:
    """A small network that waits for its data loader."""
    batch, side, widths = (4, 16, [8]) if tiny else (64, 64, [16, 32])
    batches = iter(DataLoader(_Pictures(side), batch))
    model = _resnet(widths).to(_device())

    def loss_of_a_batch() -> Tensor:
        images, labels = (part.to(_device()) for part in next(batches))
        return functional.cross_entropy(model(images), labels)

    return _training(model, loss_of_a_batch)


class _Utterances(Dataset):
    """Each recording is shifted, mixed with noise and turned into a log spectrogram, of which one band is masked."""

    def __init__(self, samples: int, bands: int) -> None:
        self._recordings, self._noise = torch.randn(32, samples), torch.randn(samples)
        self._window, self._bands = torch.hann_window(512), bands

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        wave = self._recordings[index % len(self._recordings)].roll(37 * index) + 0.1 * self._noise
        power = torch.stft(wave, 512, hop_length=160, window=self._window, return_complex=True).abs().square()
        spectrogram = power[1:].unflatten(0, (self._bands, -1)).mean(1).log1p()
        spectrogram[index % self._bands] = 0
        return spectrogram - spectrogram.mean(1, keepdim=True), index % CLASSES


def speech(tiny: bool = False) -> Step:
    """A classifier of ten-second recordings, whose data loader works out their spectrograms."""
    batch, samples, bands, width = (2, 1600, 8, 8) if tiny else (16, 160_000, 64, 64)
    batches = iter(DataLoader(_Utterances(samples, bands), batch, pin_memory=_device() == "cuda"))
    layers: list[nn.Module] = []
    for before in (bands, width, width):
        layers += [nn.Conv1d(before, width, 5, stride=2, padding=2), nn.GroupNorm(1, width), nn.GELU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, CLASSES)).to(_device())

    def loss_of_a_batch() -> Tensor:
        spectrograms, labels = (part.to(_device(), non_blocking=True) for part in next(batches))
        return functional.cross_entropy(model(spectrograms), labels)

    return _training(model, loss_of_a_batch)


class _Tiles(Dataset):
    """Each tile of a satellite picture is turned, has its eight bands normalised, and is scaled down."""

    BANDS = 8

    def __init__(self, side: int) -> None:
        self._tiles = torch.randint(4096, (16, self.BANDS, side, side), dtype=torch.int16)

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        tile = self._tiles[index % len(self._tiles)].float().flip(1 + index % 2).clamp(max=4000)
        normalised = (tile - tile.mean((1, 2), keepdim=True)) / 1000
        return functional.avg_pool2d(normalised, 6), index % CLASSES


def satellite(tiny: bool = False) -> Step:
    """A small network whose data loader has worker processes and pinned memory."""
    batch, side, workers, widths = (4, 96, 1, [8]) if tiny else (32, 384, 4, [16, 32])
    batches = iter(DataLoader(_Tiles(side), batch, num_workers=workers, pin_memory=_device() == "cuda"))
    model = nn.Sequential(nn.Conv2d(_Tiles.BANDS, 3, 1), _resnet(widths)).to(_device())

    def loss_of_a_batch() -> Tensor:
        tiles, labels = (part.to(_device(), non_blocking=True) for part in next(batches))
        return functional.cross_entropy(model(tiles), labels)

    return _training(model, loss_of_a_batch)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // 64
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, hidden: Tensor) -> Tensor:
        query, key, value = self.qkv(hidden).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.out(attended.transpose(1, 2).flatten(2))
        return hidden + self.mlp(hidden)


def gpt2(tiny: bool = False, bf16: bool = True, planted: bool = False) -> Step:
    """GPT-2 small. `planted` holds its attention to the plain back end, as a forgotten debugging line would."""
    batch, length, width, depth, words = (1, 512, 64, 1, 64) if tiny else (16, 1024, 768, 12, 50304)
    with torch.device(_device()):
        embedding, positions = nn.Embedding(words, width), nn.Embedding(length, width)
        body = nn.Sequential(*(_Block(width) for _ in range(depth)), nn.LayerNorm(width), nn.Linear(width, words))
        tokens = torch.randint(words, (batch, length + 1))

    def loss_of_a_batch() -> Tensor:
        back_ends = sdpa_kernel(SDPBackend.MATH) if planted else contextlib.nullcontext()
        with back_ends, torch.autocast("cuda", torch.bfloat16, enabled=bf16 and _device() == "cuda"):
            logits = body(embedding(tokens[:, :-1]) + positions.weight)
            return functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    return _training(nn.ModuleList([embedding, positions, body]), loss_of_a_batch)


def probe(model: str = "gpt2", holds: str = "True", bf16: bool = True, planted: bool = False) -> Step:
    """A tiny model whose steps fail unless the Python expression `holds` is true. "compiled" is one compiled layer."""
    if model == "compiled":
        layer = nn.Sequential(nn.Linear(64, 64), nn.ReLU()).to(_device())
        compiled, inputs = torch.compile(layer), torch.randn(64, 64, device=_device())
        work = torch.no_grad()(lambda: compiled(inputs).sum())
    else:
        work = gpt2(True, bf16, planted) if model == "gpt2" else globals()[model](tiny=True)

    def step() -> Tensor:
        output = work()
        if not eval(holds):
            raise AssertionError(f"not true: {holds}")
        return output

    return step
