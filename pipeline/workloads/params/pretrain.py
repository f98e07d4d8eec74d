"""The parameters of `pretrain`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..models import BERT_KEYS, Shape, read_bert_config
from .base import HALF, FloatOrZero, IntOrZero, Knob, ModelParams, require


@dataclass(frozen=True)
class Pretrain(ModelParams):
    """BERT pre-training. One step is one update over the global batch, and an item is a sequence."""

    model: Literal["bert-base-uncased", "bert-large-uncased"] = "bert-large-uncased"
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "fp16"
    pure_half: bool = False  # weights, less the embeddings, are held in `precision`, with fp32 copies to update
    config: str = ""  # a BERT configuration file, in place of `model`
    phase: Literal[1, 2] = 1
    seq_len: int = 128
    batch_size: int = 256  # over all ranks and merged passes
    micro_batch: int = 256  # of one pass on one rank; by default the rank's whole share
    masked_share: float = 0.15
    optimizer: Literal["lamb", "adamw"] = "lamb"
    learning_rate: float = 1e-4
    weight_decay: FloatOrZero = 0.01
    warmup_steps: IntOrZero = 2000
    max_steps: int = 7038  # where the learning rate has decayed to 0
    decay_power: float = 1.0
    loss_scale: float = 2.0**15  # at the start, in fp16
    fused_attention: bool = False
    fused_gemm_epilogue: bool = False
    recompute: bool | int = False  # true: every layer; a number: the first so many
    data_parallel: int = 1
    sharding: Literal[0, 1, 2, 3] = 0
    dllogger: str = ""  # a file for the log
    checkpoint_every: IntOrZero = 0
    checkpoint_dir: str = ""  # by default a folder that ends with the launch
    resume: bool = False  # from the newest checkpoint in checkpoint_dir

    TINY: ClassVar[dict[str, Any]] = {"precision": "fp32", "learning_rate": 1e-3, "warmup_steps": 2}
    GROWTH_INTERVAL: ClassVar[int] = 2000  # good steps until the loss scale doubles
    BATCHES_AN_EPOCH: ClassVar[int] = 64

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        phases = {1: (32, 8), 2: (64, 4)} if declared.get("size") == "tiny" else {1: (128, 256), 2: (512, 32)}
        seq_len, batch = phases[declared.get("phase", 1)]
        share = max(1, declared.get("batch_size", batch) // declared.get("data_parallel", 1))
        return super().implied(declared) | {"seq_len": seq_len, "batch_size": batch, "micro_batch": share}

    def check(self) -> None:
        super().check()
        if not self.config:
            self.check_length("seq_len", self.seq_len)
        if not (self.config or self.weights):
            self.recomputed(self.shape.layers)
        require(not (self.config and self.weights), "config: `weights` bring their own")
        require(not (self.config and self.size == "tiny"), 'config: cannot go with size = "tiny"')
        require(self.masked_share < 1, "masked_share: must be below 1")
        require(self.warmup_steps < self.max_steps, f"warmup_steps: must be below max_steps, {self.max_steps}")
        require(self.batch_size % self.ranks == 0, f"data_parallel: must divide batch_size, {self.batch_size}")
        share = self.batch_size // self.ranks
        require(share % self.micro_batch == 0, f"micro_batch: must divide a rank's share of the batch, {share}")
        require(not self.pure_half or self.precision in HALF, "pure_half: needs precision fp16 or bf16")
        require(not self.sharding or self.ranks > 1, "sharding: needs data_parallel above 1")
        require(not self.resume or self.checkpoint_dir, "resume: needs checkpoint_dir")
        used = self.checkpoint_every or self.resume
        require(used or not self.checkpoint_dir, "checkpoint_dir: needs checkpoint_every or resume")

    @property
    def ranks(self) -> int:
        return self.data_parallel

    @property
    def passes(self) -> int:
        """How many micro-batches each rank merges into one update."""
        return self.batch_size // (self.micro_batch * self.ranks)

    @property
    def masked(self) -> int:
        """Tokens in each sequence. The count is fixed, so that merged passes weigh the same."""
        return max(1, round(self.masked_share * self.seq_len))

    @property
    def shape(self) -> Shape:
        shape = super().shape
        if self.config:
            config = read_bert_config(self.config)
            shape = Shape("bert", **{field: config[key] for field, key in BERT_KEYS.items()})
            require(self.seq_len <= shape.positions, f"seq_len: {self.config} allows {shape.positions} tokens")
        return replace(shape, vocab=shape.vocab + -shape.vocab % 8)

    def recomputed(self, layers: int) -> int:
        """How many of the model's layers the backward pass runs again."""
        require(self.recompute <= layers, f"recompute: the model has only {layers} layers")
        return layers if self.recompute is True else int(self.recompute)

    def rate(self, step: int) -> float:
        """The learning rate of a step, counted from 1: a linear warm-up, then polynomial decay."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        left = max(0, self.max_steps - step) / (self.max_steps - self.warmup_steps)
        return self.learning_rate * left**self.decay_power

    def flops(self, shape: Shape) -> float:
        """The useful ones: predictions count at masked tokens only, and recomputing not at all."""
        head = 2 * shape.hidden * (shape.hidden + shape.vocab) * self.masked
        return 3 * self.batch_size * (shape.forward_flops(self.seq_len, self.seq_len) + head)

    def memory_knobs(self) -> list[Knob]:
        share = self.batch_size // self.ranks
        sizes = {share // passes for passes in (1, 2, 4, 8, 16) if share % passes == 0} | {self.micro_batch}
        layers = 0 if self.config or self.weights else self.shape.layers  # a file is read only by the launch
        some = {layers * quarters // 4 for quarters in (1, 2, 3)} | {0 if self.recompute is True else self.recompute}
        knobs = [
            Knob("micro_batch", tuple(sorted(sizes)), hungrier=True),
            Knob("recompute", (True, *sorted(some - {0}, reverse=True), False), hungrier=True),
        ]
        return [*knobs, Knob("sharding", (3, 2, 1, 0), hungrier=True)] if self.ranks > 1 else knobs
