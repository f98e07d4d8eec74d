"""The parameters of `generate`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..models import Shape
from .base import IntOrZero, ModelParams, require


@dataclass(frozen=True)
class Generate(ModelParams):
    """GPT text generation. One step is a whole batch of queries, and an item is a new token."""

    model: Literal[
        "gpt2-en", "gpt2-medium-en", "gpt2-large-en", "gpt2-xl-en", "gpt-cpm-small-cn-distill", "gpt-cpm-large-cn"
    ] = "gpt-cpm-large-cn"
    batch_size: int = 4
    prompt_len: int = 16
    new_tokens: int = 50  # Always this many, so that an early end token cannot look like speed.
    top_k: IntOrZero = 1  # 0 sets no limit.
    top_p: float = 1.0
    temperature: float = 1.0
    prompt: str = ""  # Text, in place of `prompt_len` random tokens.
    tokenizer: str = ""  # By default, that of `weights`.
    output: str = ""  # A file for the decoded text.
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    micro_batch: int = 4  # Of the pipeline. By default, batch_size over pipeline_parallel.

    TINY: ClassVar[dict[str, Any]] = {"new_tokens": 8}

    @classmethod
    def implied(cls, declared: dict[str, Any]) -> dict[str, Any]:
        batch_size = declared.get("batch_size", cls.batch_size)
        stages = declared.get("pipeline_parallel", cls.pipeline_parallel)
        return super().implied(declared) | {"micro_batch": max(1, batch_size // stages)}

    def check(self) -> None:
        super().check()
        self.check_length("new_tokens", self.prompt_len + self.new_tokens)
        require(self.top_p <= 1, "top_p: must be 1 at most")
        for name in ("prompt", "tokenizer", "output"):
            if getattr(self, name):
                require(self.weights, f"{name}: text needs real `weights`")
        if self.prompt:
            require(self.prompt_len == type(self).prompt_len, "prompt_len: `prompt` sets the length")
        require(self.batch_size % self.micro_batch == 0, f"micro_batch: must divide batch_size, {self.batch_size}")
        if self.micro_batch != self.batch_size:
            require(self.pipeline_parallel > 1, "micro_batch: needs pipeline_parallel above 1")
        if not self.weights:
            self.check_split(self.shape)

    def check_split(self, shape: Shape) -> None:
        """Refuse to split a model over more ranks than it has parts. For real weights the launch calls this."""
        require(
            shape.heads % self.tensor_parallel == 0, f"tensor_parallel: must divide the model's {shape.heads} heads"
        )
        require(self.pipeline_parallel <= shape.layers, f"pipeline_parallel: the model has only {shape.layers} layers")

    @property
    def ranks(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel

    @property
    def needs_tokenizer(self) -> bool:
        return bool(self.prompt or self.output or self.tokenizer)

    def flops(self, shape: Shape, prompt_len: int) -> float:
        """Count the operations of one step."""
        tokens_read = prompt_len + self.new_tokens - 1  # The last new token is never fed back.
        # Attention is causal, so a token attends to half of the others on average.
        layers = shape.forward_flops(tokens_read, attended=tokens_read / 2)
        logits = 2 * shape.hidden * shape.vocab * self.new_tokens
        return self.batch_size * (layers + logits)
