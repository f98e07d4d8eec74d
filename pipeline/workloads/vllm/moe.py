"""MiniCPM's mixture of experts as vLLM builds it, with the weights and inputs of `torch.moe`."""

from collections.abc import Callable
from typing import Any, cast

import torch
import transformers
from torch import Tensor, nn
from vllm import EngineArgs
from vllm.config import set_current_vllm_config
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import FusedMoEFactory
from vllm.model_executor.model_loader.utils import process_weights_after_loading
from vllm.model_executor.models.minicpm import MiniCPMForCausalLM
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.worker.workspace import init_workspace_manager

from ...worker.contract import Context, Unsupported, Workload
from .. import reports
from ..torch.moe import parts, spread
from ..torch.runtime import forget_peak
from . import Moe, runtime


def build(params: Moe, context: Context) -> Workload:
    arguments = runtime.start(params, context, MiniCPMForCausalLM)
    device = torch.device("cuda", 0) if context.gpus else torch.device("cpu")
    if params.attention == "flash" and torch.cuda.get_device_capability(device)[0] < 8:
        raise Unsupported("flash attention needs Ampere or later")
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # or eager attention would multiply in fp32
    config = _configure(params, context, arguments)
    with set_current_vllm_config(config):
        config.kernel_config.ir_op_priority.set_default()
        init_distributed_environment(1, 0, (context.scratch / "ranks").as_uri(), 0, current_platform.dist_backend)
        initialize_model_parallel()
        init_workspace_manager(device)
        model = _empty_model(params, config, device)
        torch.manual_seed(params.seed)
        reference, inputs = parts(cast(Any, params), device, fixed_routes=context.checking)
        part, run = _take_over(params, model, reference, inputs.flatten(0, 1))
        del reference
        process_weights_after_loading(part, config.model_config, device)
    forget_peak(device)

    @torch.inference_mode()
    def step() -> Tensor:
        with set_forward_context(None, config):
            output = run().unflatten(0, (params.batch_size, params.seq_len))
        return spread(output) if context.checking else output

    return Workload(
        step=step,
        items=params.batch_size * params.seq_len,
        precision=params.precision,
        flops=params.flops,
        compiles=bool(context.gpus),  # Triton's kernels
        report=lambda seconds: reports.export_moe(params, "vLLM", seconds),
    )


class Attention(nn.Module):
    """Causal attention over whole sequences, in place of vLLM's, which needs an engine's paged cache."""

    def __init__(self, params: Moe) -> None:
        super().__init__()
        self.params = params
        self.starts = torch.arange(params.batch_size + 1, dtype=torch.int32) * params.seq_len

    def forward(self, *projections: Tensor) -> Tensor:
        length = self.params.seq_len
        heads = [each.unflatten(-1, (self.params.heads, -1)) for each in projections]
        if self.params.attention == "flash":
            from vllm.vllm_flash_attn import flash_attn_varlen_func  # only the GPU build has it

            mixed = flash_attn_varlen_func(*heads, length, self.starts, length, self.starts, causal=True, fa_version=2)
            return mixed.flatten(1)
        query, key, value = (each.unflatten(0, (-1, length)).transpose(1, 2) for each in heads)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.transpose(1, 2).reshape(-1, self.params.hidden)


class CpuExperts(nn.Module):
    """MiniCPM's own block calls Triton directly. This is the same block through vLLM's choice of kernel."""

    def __init__(self, params: Moe, gate: nn.Module, name: str) -> None:
        super().__init__()
        self.gate = gate
        self.experts = FusedMoEFactory(params.experts, params.top_k, params.hidden, params.intermediate, prefix=name)

    @property
    def ws(self) -> Tensor:
        return self.experts.routed_experts.w13_weight

    @property
    def w2s(self) -> Tensor:
        return self.experts.routed_experts.w2_weight

    def forward(self, hidden: Tensor) -> Tensor:
        return self.experts(hidden.clone(), self.gate(hidden)[0])  # it may write over its input


def _configure(params: Moe, context: Context, arguments: dict[str, Any]) -> Any:
    config = transformers.LlamaConfig(
        architectures=["MiniCPMForCausalLM"],
        num_hidden_layers=params.layers if params.scope == "model" else 1,
        hidden_size=params.hidden,
        dim_model_base=params.hidden,
        intermediate_size=params.intermediate,
        num_attention_heads=params.heads,
        num_experts=params.experts,
        num_experts_per_tok=params.top_k,
        vocab_size=params.vocab,
        max_position_embeddings=params.seq_len,
        rms_norm_eps=params.rms_norm_eps,
        rope_parameters={"rope_type": "default", "rope_theta": params.rope_theta},
        scale_depth=params.scale_depth,
        scale_emb=params.scale_emb,
        tie_word_embeddings=True,
    )
    config.save_pretrained(context.scratch / "model")
    batch = {"max_num_seqs": params.batch_size, "max_num_batched_tokens": params.batch_size * params.seq_len}
    return EngineArgs(str(context.scratch / "model"), enforce_eager=True, **arguments, **batch).create_engine_config()


def _empty_model(params: Moe, config: Any, device: torch.device) -> Any:
    """Its weights hold no memory, as two copies of the largest model fit on no card."""
    with set_default_torch_dtype(config.model_config.dtype), device:
        model = MiniCPMForCausalLM(vllm_config=config)
        for index, layer in enumerate(model.model.layers):
            layer.self_attn.attn = Attention(params)
            if device.type == "cpu":
                layer.mlp = CpuExperts(params, layer.mlp.gate, f"model.layers.{index}.mlp.experts")
    model.config.num_hidden_layers = params.layers  # the residual scale of a single layer follows from it too
    for weight in model.parameters():
        weight.data = weight.new_empty(0)
    return model.eval()


def _take_over(params: Moe, model: Any, reference: Any, inputs: Tensor) -> tuple[nn.Module, Callable[[], Tensor]]:
    """The scope's module with the reference's weights, and a function that runs it."""
    first, positions = model.model.layers[0], torch.arange(params.seq_len, device=inputs.device)
    positions = positions.repeat(params.batch_size)
    if params.scope == "mlp":
        _take_experts(first.mlp, reference)
        return first.mlp, lambda: first.mlp(inputs)
    if params.scope == "layer":
        _take_layer(first, reference)
        return first, lambda: first(positions, inputs, None)[0]
    for layer, theirs in zip(model.model.layers, reference.layers, strict=True):
        _take_layer(layer, theirs)
    padding = model.lm_head.num_embeddings_padded - params.vocab
    model.model.embed_tokens.weight.data = nn.functional.pad(reference.embedding, (0, 0, 0, padding))
    model.model.norm.weight.data = reference.norm
    return model, lambda: model.compute_logits(model(inputs, positions))


def _take_layer(layer: Any, theirs: Any) -> None:
    layer.input_layernorm.weight.data, layer.post_attention_layernorm.weight.data = theirs.norms
    layer.self_attn.qkv_proj.weight.data = theirs.attention.qkv
    layer.self_attn.o_proj.weight.data = theirs.attention.out
    _take_experts(layer.mlp, theirs.experts)


def _take_experts(block: Any, theirs: Any) -> None:
    block.gate.weight.data, block.ws.data, block.w2s.data = theirs.router, theirs.gate_up, theirs.down
    if theirs.routes is not None:  # every other expert's score drops out of reach
        others = theirs.router.new_full((len(theirs.routes), len(theirs.router)), -1e4).scatter(1, theirs.routes, 0)
        block.gate.register_forward_hook(lambda _gate, _inputs, scores: (scores[0] + others, None))
