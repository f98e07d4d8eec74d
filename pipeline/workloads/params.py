"""The parameters of the four workloads. A framework subclasses these to add its own, or to refuse one.

An annotation is the check: a Literal lists the choices, and a number must be above 0 unless it is `OrZero`.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from .models import BERT_KEYS, MODELS, Shape, read_bert_config

IntOrZero = Annotated[int, "or zero"]
FloatOrZero = Annotated[float, "or zero"]


class Knob(NamedTuple):
    """A parameter that tuning may change, and what a search may assume of it. It never changes the work."""

    name: str
    values: tuple
    hungrier: bool = False  # each value needs at least the memory of the one before it
    compiles: tuple = ()  # the values that cost a compile
    recompiles: bool = True  # where a compile is on, changing this knob costs another
    changes_precision: bool = False


def require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


@dataclass(frozen=True)
class Params:
    size: Literal["full", "tiny"] = "full"
    seed: IntOrZero = 42
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "fp32"

    TINY: ClassVar[dict[str, Any]] = {}  # the defaults that size = "tiny" replaces
    REFUSED: ClassVar[dict[str, str]] = {}  # parameters that this framework cannot honour, and what to use instead

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        """The defaults that follow from what was declared."""
        return dict(cls.TINY) if declared.get("size") == "tiny" else {}

    def check(self) -> None:
        """Raise ValueError, starting with a parameter's name, for values that cannot go together."""

    def needs_gpu(self) -> str | None:
        """Why a CPU cannot run this, if that is known without starting the framework."""
        return "TF32 needs a GPU" if self.precision == "tf32" else None

    def knobs(self, gpus: int) -> list[Knob]:
        return []

    @property
    def ranks(self) -> int:
        """How many processes the launcher starts."""
        return 1


@dataclass(frozen=True)
class ModelParams(Params):
    """A workload over one of MODELS."""

    model: str = ""
    weights: str = ""  # a hub name or a folder, whose own shape then holds; by default seeded and random

    @property
    def shape(self) -> Shape:
        return MODELS[self.model].tiny() if self.size == "tiny" else MODELS[self.model]

    def check_length(self, name: str, tokens: int) -> None:
        most = MODELS[self.model].positions
        require(self.weights or tokens <= most, f"{name}: {tokens} tokens are more than {self.model}'s {most}")


@dataclass(frozen=True)
class TrainStep(ModelParams):
    """One training step of two-class sequence classification."""

    model: Literal["ernie-3.0-nano-zh", "bert-base-uncased", "gpt2-medium-en"] = "ernie-3.0-nano-zh"
    batch_size: int = 1
    seq_len: int = 128
    learning_rate: float = 1e-4
    weight_decay: FloatOrZero = 0.01

    TINY: ClassVar[dict[str, Any]] = {"seq_len": 32}
    IDS_BELOW: ClassVar[int] = 1000

    def check(self) -> None:
        super().check()
        self.check_length("seq_len", self.seq_len)

    def flops(self, shape: Shape) -> float:
        return 3 * shape.forward_flops(self.batch_size * self.seq_len, self.seq_len)


@dataclass(frozen=True)
class Generate(ModelParams):
    """GPT text generation. One step is a whole batch of queries, and an item is a new token."""

    model: Literal[
        "gpt2-en", "gpt2-medium-en", "gpt2-large-en", "gpt2-xl-en", "gpt-cpm-small-cn-distill", "gpt-cpm-large-cn"
    ] = "gpt-cpm-large-cn"
    batch_size: int = 4
    prompt_len: int = 16
    new_tokens: int = 50  # always this many: an end token stops nothing
    top_k: IntOrZero = 1  # 0: no limit
    top_p: float = 1.0
    temperature: float = 1.0
    prompt: str = ""  # text in place of `prompt_len` random tokens
    tokenizer: str = ""  # by default that of `weights`
    output: str = ""  # a file for the decoded text
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    micro_batch: int = 4  # of the pipeline; by default batch_size over pipeline_parallel

    TINY: ClassVar[dict[str, Any]] = {"new_tokens": 8}

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        batch = declared.get("batch_size", cls.batch_size)
        return super().implied(declared) | {"micro_batch": max(1, batch // declared.get("pipeline_parallel", 1))}

    def check(self) -> None:
        super().check()
        self.check_length("new_tokens", self.prompt_len + self.new_tokens)
        require(self.top_p <= 1, "top_p: must be 1 at most")
        for name in ("prompt", "tokenizer", "output"):
            require(self.weights or not getattr(self, name), f"{name}: text needs real `weights`")
        require(not self.prompt or self.prompt_len == type(self).prompt_len, "prompt_len: `prompt` sets the length")
        require(self.batch_size % self.micro_batch == 0, f"micro_batch: must divide batch_size, {self.batch_size}")
        whole = self.pipeline_parallel > 1 or self.micro_batch == self.batch_size
        require(whole, "micro_batch: needs pipeline_parallel above 1")
        if not self.weights:
            heads, layers = self.shape.heads, self.shape.layers
            require(heads % self.tensor_parallel == 0, f"tensor_parallel: must divide the model's {heads} heads")
            require(self.pipeline_parallel <= layers, f"pipeline_parallel: the model has only {layers} layers")

    @property
    def ranks(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel

    def flops(self, shape: Shape, prompt_len: int) -> float:
        read = prompt_len + self.new_tokens - 1
        logits = 2 * shape.hidden * shape.vocab * self.new_tokens
        return self.batch_size * (shape.forward_flops(read, read / 2) + logits)


@dataclass(frozen=True)
class Moe(Params):
    """Inference through MiniCPM's mixture of experts. An item is a token."""

    seed: IntOrZero = 123
    precision: Literal["fp32", "tf32", "fp16", "bf16"] = "fp16"
    scope: Literal["mlp", "layer", "model"] = "mlp"
    batch_size: int = 1
    seq_len: int = 4096
    hidden: int = 4096
    intermediate: int = 11008
    experts: int = 8
    top_k: int = 2
    heads: int = 32
    layers: int = 40  # also sets the residual scale of a single layer
    vocab: int = 32000
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    scale_depth: float = 1.4
    scale_emb: float = 1.0
    attention: Literal["eager", "flash"] = "eager"
    export: str = ""  # a file that gains one "MiniCPM,..." line for each launch

    TINY: ClassVar[dict[str, Any]] = {
        "precision": "fp32", "seq_len": 64, "hidden": 128, "intermediate": 256, "heads": 4, "layers": 2, "vocab": 1024,
    }  # fmt: skip

    def check(self) -> None:
        super().check()
        require(self.top_k <= self.experts, f"top_k: there are only {self.experts} experts")
        require(self.hidden % (2 * self.heads) == 0, f"heads: must split hidden, {self.hidden}, into even parts")
        require(self.scope != "mlp" or self.attention == "eager", 'attention: scope "mlp" has none; use scope "layer"')

    @property
    def flops(self) -> float:
        block = 2 * self.hidden * (self.experts + 3 * self.top_k * self.intermediate)
        layer = block + 8 * self.hidden**2 + 2 * self.hidden * self.seq_len  # causal: half of the scores
        model = self.layers * layer + 2 * self.hidden * self.vocab
        return self.batch_size * self.seq_len * {"mlp": block, "layer": layer, "model": model}[self.scope]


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
    recompute: bool = False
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
        require(not (self.config and self.weights), "config: `weights` bring their own")
        require(not (self.config and self.size == "tiny"), 'config: cannot go with size = "tiny"')
        require(self.masked_share < 1, "masked_share: must be below 1")
        require(self.warmup_steps < self.max_steps, f"warmup_steps: must be below max_steps, {self.max_steps}")
        require(self.batch_size % self.ranks == 0, f"data_parallel: must divide batch_size, {self.batch_size}")
        share = self.batch_size // self.ranks
        require(share % self.micro_batch == 0, f"micro_batch: must divide a rank's share of the batch, {share}")
        require(not self.pure_half or self.precision in ("fp16", "bf16"), "pure_half: needs precision fp16 or bf16")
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
        knobs = [Knob("micro_batch", tuple(sorted(sizes)), hungrier=True), Knob("recompute", (True, False), True)]
        return [*knobs, Knob("sharding", (3, 2, 1, 0), hungrier=True)] if self.ranks > 1 else knobs
