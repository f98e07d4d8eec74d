"""MiniCPM's mixture of experts as vLLM builds it, with the weights and inputs of `torch.moe`."""

from collections.abc import Callable
from typing import Any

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
from ..torch.moe import make_module_and_input, sample_output
from ..torch.runtime import reset_peak_memory
from . import Moe, runtime

_NEVER_CHOSEN = -1e4  # Added to an expert's score, this puts it out of the router's reach, even in fp16.


def build(params: Moe, context: Context) -> Workload:
    arguments = runtime.start(params, context, MiniCPMForCausalLM)
    device = runtime.device_of(context)
    if params.attention == "flash" and torch.cuda.get_device_capability(device)[0] < 8:
        raise Unsupported("flash attention needs Ampere or later")
    # Without this, eager attention would multiply in fp32 whatever the precision.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    config = _engine_config(params, context, arguments)
    with set_current_vllm_config(config):
        _set_up_worker(config, context, device)
        model = _empty_model(params, config, device)
        torch.manual_seed(params.seed)
        reference, inputs = make_module_and_input(params, device, fixed_routes=context.checking)
        module, run = _adopt_weights(params, model, reference, inputs.flatten(0, 1))
        del reference
        process_weights_after_loading(module, config.model_config, device)
    reset_peak_memory(device)

    @torch.inference_mode()
    def step() -> Tensor:
        with set_forward_context(None, config):
            output = run().unflatten(0, (params.batch_size, params.seq_len))
        return sample_output(output) if context.checking else output

    return Workload(
        step=step,
        items=params.batch_size * params.seq_len,
        precision=params.precision,
        flops=params.flops,
        compiles=bool(context.gpus),  # Triton compiles its kernels on first use.
        report=lambda seconds: reports.export_moe(params, "vLLM", seconds),
    )


class Attention(nn.Module):
    """Causal attention over whole sequences, in place of vLLM's, which needs an engine's paged cache."""

    def __init__(self, params: Moe) -> None:
        super().__init__()
        self.params = params
        self.sequence_starts = torch.arange(params.batch_size + 1, dtype=torch.int32) * params.seq_len

    def forward(self, *projections: Tensor) -> Tensor:
        """Take queries, keys and values of the shape [tokens, hidden], and return the same shape."""
        length = self.params.seq_len
        heads = [each.unflatten(-1, (self.params.heads, -1)) for each in projections]
        if self.params.attention == "flash":
            from vllm.vllm_flash_attn import flash_attn_varlen_func  # Only the GPU build has it.

            starts = self.sequence_starts
            mixed = flash_attn_varlen_func(*heads, length, starts, length, starts, causal=True, fa_version=2)
            return mixed.flatten(1)
        query, key, value = (each.unflatten(0, (-1, length)).transpose(1, 2) for each in heads)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return mixed.transpose(1, 2).reshape(-1, self.params.hidden)


class CpuExperts(nn.Module):
    """The block of experts through vLLM's general fused layer, because MiniCPM's own block always calls Triton.

    `ws` and `w2s` are the names that MiniCPM's block gives to the experts' weights.
    """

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
        scores, _bias = self.gate(hidden)
        return self.experts(hidden.clone(), scores)  # The layer may write over its input.


def _engine_config(params: Moe, context: Context, arguments: dict[str, Any]) -> Any:
    """Make the configuration that vLLM's layers read. No engine is started."""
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
    # Nothing here goes through vLLM's compile cache, so the folder may differ from launch to launch.
    folder = context.scratch / "model"
    config.save_pretrained(folder)
    engine_arguments = EngineArgs(
        str(folder),
        enforce_eager=True,
        max_num_seqs=params.batch_size,
        max_num_batched_tokens=params.batch_size * params.seq_len,
        **arguments,
    )
    return engine_arguments.create_engine_config()


def _set_up_worker(config: Any, context: Context, device: torch.device) -> None:
    """Do what a worker of vLLM's does before it builds a model. Its layers need a process group, even of one rank."""
    config.kernel_config.ir_op_priority.set_default()
    init_distributed_environment(
        world_size=1,
        rank=0,
        distributed_init_method=(context.scratch / "ranks").as_uri(),
        local_rank=0,
        backend=current_platform.dist_backend,
    )
    initialize_model_parallel()
    init_workspace_manager(device)


def _empty_model(params: Moe, config: Any, device: torch.device) -> Any:
    """Build vLLM's model and free its weights, because two copies of the largest model fit on no card."""
    with set_default_torch_dtype(config.model_config.dtype), device:
        model = MiniCPMForCausalLM(vllm_config=config)
        for index, layer in enumerate(model.model.layers):
            layer.self_attn.attn = Attention(params)
            if device.type == "cpu":
                layer.mlp = CpuExperts(params, layer.mlp.gate, f"model.layers.{index}.mlp.experts")
    model.config.num_hidden_layers = params.layers  # It also sets the residual scale of a single layer.
    for weight in model.parameters():
        weight.data = weight.new_empty(0)
    return model.eval()


def _adopt_weights(params: Moe, model: Any, reference: Any, inputs: Tensor) -> tuple[nn.Module, Callable[[], Tensor]]:
    """Give vLLM's model the weights of `torch.moe`'s. Return the module of the scope, and a function that runs it."""
    first = model.model.layers[0]
    positions = torch.arange(params.seq_len, device=inputs.device).repeat(params.batch_size)
    if params.scope == "mlp":
        _adopt_experts(first.mlp, reference)
        return first.mlp, lambda: first.mlp(inputs)
    if params.scope == "layer":
        _adopt_layer(first, reference)
        return first, lambda: first(positions, inputs, None)[0]
    for layer, reference_layer in zip(model.model.layers, reference.layers, strict=True):
        _adopt_layer(layer, reference_layer)
    padding = model.lm_head.num_embeddings_padded - params.vocab
    model.model.embed_tokens.weight.data = nn.functional.pad(reference.embedding, (0, 0, 0, padding))
    model.model.norm.weight.data = reference.norm
    return model, lambda: model.compute_logits(model(inputs, positions))


def _adopt_layer(layer: Any, reference: Any) -> None:
    layer.input_layernorm.weight.data, layer.post_attention_layernorm.weight.data = reference.norms
    layer.self_attn.qkv_proj.weight.data = reference.attention.qkv
    layer.self_attn.o_proj.weight.data = reference.attention.out
    _adopt_experts(layer.mlp, reference.experts)


def _adopt_experts(block: Any, reference: Any) -> None:
    block.gate.weight.data = reference.router
    block.ws.data = reference.gate_up
    block.w2s.data = reference.down
    if reference.routes is not None:
        # vLLM's router cannot be told which experts to choose, so the scores of all the others are lowered.
        tokens, experts = len(reference.routes), len(reference.router)
        penalties = reference.router.new_full((tokens, experts), _NEVER_CHOSEN).scatter(1, reference.routes, 0)
        block.gate.register_forward_hook(lambda _gate, _inputs, outputs: (outputs[0] + penalties, None))
