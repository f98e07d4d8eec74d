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
