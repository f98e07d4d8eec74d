"""The parameters of `pretrain`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from ..models import BERT_KEYS, Shape, read_bert_config, round_up
from .base import (
    HALF_PRECISIONS,
    TRAINING_FLOPS_PER_FORWARD_FLOP,
    FloatOrZero,
    IntOrZero,
    Knob,
    ModelParams,
    Precision,
    require,
)

# The defaults of BERT's two phases of pre-training, by size.
_PHASES = {
    "full": {1: {"seq_len": 128, "batch_size": 256}, 2: {"seq_len": 512, "batch_size": 32}},
    "tiny": {1: {"seq_len": 32, "batch_size": 8}, 2: {"seq_len": 64, "batch_size": 4}},
}
_TUNED_PASSES = (1, 2, 4, 8, 16)  # Tuning tries to split a rank's batch into so many micro-batches.


@dataclass(frozen=True)
class Pretrain(ModelParams):
    """BERT pre-training. One step is one update over the global batch, and an item is a sequence."""

    model: Literal["bert-base-uncased", "bert-large-uncased"] = "bert-large-uncased"
    precision: Precision = "fp16"
    pure_half: bool = False  # Hold all weights but the embeddings in `precision`, with fp32 copies to update.
    config: str = ""  # A BERT configuration file, in place of `model`.
    data: str = ""  # A folder of HDF5 shards, in place of synthetic batches.
    phase: Literal[1, 2] = 1
    seq_len: int = 128
    batch_size: int = 256  # Over all ranks and passes.
    micro_batch: int = 256  # Of one pass on one rank. By default, the rank's whole share.
    masked_share: float = 0.15
    optimizer: Literal["lamb", "adamw"] = "lamb"
    learning_rate: float = 1e-4
    weight_decay: FloatOrZero = 0.01
    warmup_steps: IntOrZero = 2000
    max_steps: int = 7038  # The step at which the learning rate has decayed to 0.
    decay_power: float = 1.0
    loss_scale: float = 2.0**15  # The first one. Only fp16 scales its loss.
    fused_attention: bool = False
    fused_gemm_epilogue: bool = False
    recompute: bool | int = False  # True means every layer, and a number means the first so many.
    data_parallel: int = 1
    sharding: Literal[0, 1, 2, 3] = 0
    dllogger: str = ""  # A file for the log.
    checkpoint_every: IntOrZero = 0
    checkpoint_dir: str = ""  # By default, a folder that is deleted with the launch.
    resume: bool = False  # From the newest checkpoint in checkpoint_dir.

    TINY: ClassVar[dict[str, Any]] = {"precision": "fp32", "learning_rate": 1e-3, "warmup_steps": 2}
    # The loss scale doubles after this many steps without an overflow.
    GROWTH_INTERVAL: ClassVar[int] = 2000
    # Tensor cores need the vocabulary to be a multiple of this.
    VOCAB_MULTIPLE: ClassVar[int] = 8

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        of_phase = _PHASES[declared.get("size", cls.size)][declared.get("phase", cls.phase)]
        batch_size = declared.get("batch_size", of_phase["batch_size"])
        ranks = declared.get("data_parallel", cls.data_parallel)
        return super().implied(declared) | of_phase | {"micro_batch": max(1, batch_size // ranks)}

    def check(self) -> None:
        super().check()
        self._check_model()
        require(self.masked_share < 1, "masked_share: must be below 1")
        if self.data:
            require(
                self.masked_share == type(self).masked_share, "masked_share: the shards in `data` are masked already"
            )
        require(self.warmup_steps < self.max_steps, f"warmup_steps: must be below max_steps, {self.max_steps}")
        require(self.batch_size % self.ranks == 0, f"data_parallel: must divide batch_size, {self.batch_size}")
        require(
            self.rank_batch_size % self.micro_batch == 0,
            f"micro_batch: must divide a rank's share of the batch, {self.rank_batch_size}",
        )
        if self.pure_half:
            require(self.precision in HALF_PRECISIONS, "pure_half: needs precision fp16 or bf16")
        if self.sharding:
            require(self.ranks > 1, "sharding: needs data_parallel above 1")
        if self.resume:
            require(self.checkpoint_dir, "resume: needs checkpoint_dir")
        if self.checkpoint_dir:
            require(self.checkpoint_every or self.resume, "checkpoint_dir: needs checkpoint_every or resume")

    def _check_model(self) -> None:
        """Check what can be checked without reading a file. The launch checks the rest."""
        if self.config:
            require(not self.weights, "config: `weights` bring their own")
            require(self.size != "tiny", 'config: cannot go with size = "tiny"')
        elif not self.weights:
            self.check_length("seq_len", self.seq_len)
            self.recomputed_layers(self.shape.layers)

    @property
    def ranks(self) -> int:
        return self.data_parallel

    @property
    def rank_batch_size(self) -> int:
        """How many sequences each rank trains on in one step."""
        return self.batch_size // self.ranks

    @property
    def passes(self) -> int:
        """How many micro-batches each rank merges into one update."""
        return self.rank_batch_size // self.micro_batch

    @property
    def masked_tokens(self) -> int:
        """How many tokens are masked in each synthetic sequence."""
        return max(1, round(self.masked_share * self.seq_len))

    @property
    def shape(self) -> Shape:
        """The shape of the model with random weights, with its vocabulary padded. This reads the file `config`."""
        shape = super().shape
        if self.config:
            config = read_bert_config(self.config)
            shape = Shape("bert", **{field: config[key] for field, key in BERT_KEYS.items()})
            require(self.seq_len <= shape.positions, f"seq_len: {self.config} allows {shape.positions} tokens")
        return replace(shape, vocab=round_up(shape.vocab, self.VOCAB_MULTIPLE))

    def recomputed_layers(self, layers: int) -> int:
        """Return how many of the model's layers the backward pass runs again."""
        if self.recompute is True:
            return layers
        require(self.recompute <= layers, f"recompute: the model has only {layers} layers")
        return int(self.recompute)

    def learning_rate_at(self, step: int) -> float:
        """Return the learning rate of a step, counted from 1: a linear warm-up, then polynomial decay."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        share_left = max(0, self.max_steps - step) / (self.max_steps - self.warmup_steps)
        return self.learning_rate * share_left**self.decay_power

    def flops(self, shape: Shape) -> float:
        """Count the useful operations of one step. Predictions count at masked tokens only, and recomputing never."""
        layers = shape.forward_flops(self.seq_len, attended=self.seq_len)
        predictions = 2 * shape.hidden * (shape.hidden + shape.vocab) * self.masked_tokens
        return TRAINING_FLOPS_PER_FORWARD_FLOP * self.batch_size * (layers + predictions)

    def memory_knobs(self, highest_sharding: int = 3) -> list[Knob]:
        """Return the knobs that trade speed for memory. Each lists the value that needs the least memory first."""
        knobs = [
            Knob("micro_batch", self._micro_batches(), hungrier=True),
            Knob("recompute", self._recompute_values(), hungrier=True),
        ]
        if self.ranks > 1:
            knobs.append(Knob("sharding", tuple(range(highest_sharding, -1, -1)), hungrier=True))
        return knobs

    def _micro_batches(self) -> tuple[int, ...]:
        sizes = {self.rank_batch_size // passes for passes in _TUNED_PASSES if self.rank_batch_size % passes == 0}
        return tuple(sorted(sizes | {self.micro_batch}))

    def _recompute_values(self) -> tuple[bool | int, ...]:
        """Offer all layers, each quarter of them, any declared number, and none."""
        counts = set()
        if not (self.config or self.weights):  # Otherwise the number of layers is in a file that only the launch reads.
            counts = {self.shape.layers * quarters // 4 for quarters in (1, 2, 3)}
        if not isinstance(self.recompute, bool):
            counts.add(self.recompute)
        return (True, *sorted(counts - {0}, reverse=True), False)
