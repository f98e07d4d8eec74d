"""The parameters of `moe`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from .base import IntOrZero, Params, Precision, require


@dataclass(frozen=True)
class Moe(Params):
    """Inference through MiniCPM's mixture of experts. An item is a token."""

    seed: IntOrZero = 123
    precision: Precision = "fp16"
    scope: Literal["mlp", "layer", "model"] = "mlp"
    batch_size: int = 1
    seq_len: int = 4096
    hidden: int = 4096
    intermediate: int = 11008
    experts: int = 8
    top_k: int = 2
    heads: int = 32
    layers: int = 40  # It also sets the residual scale of a single layer.
    vocab: int = 32000
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    scale_depth: float = 1.4
    scale_emb: float = 1.0
    attention: Literal["eager", "flash"] = "eager"
    export: str = ""  # A file that gains one "MiniCPM,..." line for each launch.

    TINY: ClassVar[dict[str, Any]] = {
        "precision": "fp32",
        "seq_len": 64,
        "hidden": 128,
        "intermediate": 256,
        "heads": 4,
        "layers": 2,
        "vocab": 1024,
    }

    def check(self) -> None:
        super().check()
        require(self.top_k <= self.experts, f"top_k: there are only {self.experts} experts")
        require(self.hidden % (2 * self.heads) == 0, f"heads: must split hidden, {self.hidden}, into even parts")
        if self.scope == "mlp":
            require(self.attention == "eager", 'attention: scope "mlp" has none; use scope "layer"')

    @property
    def flops(self) -> float:
        """The operations of one step. For each token, a weight costs a multiplication and an addition."""
        router = 2 * self.hidden * self.experts
        chosen_experts = 2 * self.top_k * 3 * self.hidden * self.intermediate  # Each has gate, up and down matrices.
        projections = 2 * 4 * self.hidden**2
        attention = 2 * self.hidden * self.seq_len  # It is causal, so only half of the scores count.
        logits = 2 * self.hidden * self.vocab

        block = router + chosen_experts
        layer = block + projections + attention
        per_token = {"mlp": block, "layer": layer, "model": self.layers * layer + logits}
        return self.batch_size * self.seq_len * per_token[self.scope]
