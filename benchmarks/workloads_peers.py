"""The workloads as one would write them by hand with torch and transformers, on the built-ins' weights and inputs."""

import itertools
from functools import partial
from typing import Any

import torch
import transformers
from torch.nn import functional

from pipeline.worker.contract import Context, Workload
from pipeline.workloads.torch import generate, models, moe, pretrain, runtime, train_step
from pipeline.workloads.torch.optimizers import Lamb
from pipeline.workloads.torch.pretrain import data


def train(params: Any, context: Context, mode: str | None = None) -> Workload:
    """transformers' defaults, with the case's precision, optimizer, compile and graph."""
    device = runtime.start(params, context)
    auto_class = transformers.AutoModelForSequenceClassification
    model = models.load(auto_class, params, device, dropout=not context.checking, fused_attention=True).train()
    ids, classes = train_step.make_batch(params, model.config.vocab_size, device)
    options = {"fused": params.fused_optimizer or None, "capturable": params.cuda_graph}
    optimizer = torch.optim.AdamW(model.parameters(), params.learning_rate, weight_decay=params.weight_decay, **options)
    forward = torch.compile(model, mode=mode) if params.compile else model

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        with runtime.autocast(params, device):
            loss = forward(input_ids=ids, labels=classes).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    if context.checking:
        return Workload(train_step.with_drift(step, model, params))
    if not params.cuda_graph:
        return Workload(step)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    return Workload(lambda: graph.replay() or step)  # Naming `step` keeps alive what the graph points into.


train_reduce_overhead = partial(train, mode="reduce-overhead")


def generation(params: Any, context: Context) -> Workload:
    """transformers' `generate`, which compiles by itself when the cache is static."""
    device = runtime.start(params, context)
    model = generate.load_model(params, device)
    tokens = generate.make_script(params, model.config.vocab_size).to(device)
    prompts = tokens[:, : params.prompt_len]
    if context.checking:  # One pass over the whole text, with no cache.
        scores = model(tokens).logits[:, params.prompt_len - 1 : -1].float().log_softmax(-1)
        scores = scores.gather(-1, tokens[:, params.prompt_len :, None]).flatten()
        return Workload(lambda: generate.thinned(scores))
    options = {"min_new_tokens": params.new_tokens, "max_new_tokens": params.new_tokens, "pad_token_id": 0}
    options |= {"attention_mask": torch.ones_like(prompts), "do_sample": False}
    return Workload(
        lambda: model.generate(prompts, cache_implementation="static" if params.static_cache else None, **options)
    )


def experts(params: Any, context: Context) -> Workload:
    """A loop over experts with three products each, as in MiniCPM's published model."""
    block, inputs = moe.make_module_and_input(params, runtime.start(params, context), fixed_routes=context.checking)

    def step() -> torch.Tensor:
        chances = functional.linear(inputs[0], block.router).softmax(-1, dtype=torch.float32)
        chosen = block.routes if context.checking else chances.topk(params.top_k).indices
        weights = functional.normalize(chances.gather(-1, chosen), p=1).to(inputs.dtype)
        copies = inputs[0].repeat_interleave(params.top_k, 0)
        results = torch.empty_like(copies)
        for expert, ((gate, up), down) in enumerate(zip(block.gate_up.unflatten(1, (2, -1)), block.down, strict=True)):
            mine = chosen.flatten() == expert
            rows = copies[mine]
            results[mine] = (functional.silu(rows @ gate.T) * (rows @ up.T)) @ down.T
        return (results.unflatten(0, weights.shape) * weights[..., None]).sum(1)[None]

    return Workload((lambda: moe.sample_output(step())) if context.checking else step)


def pretraining(params: Any, context: Context) -> Workload:
    """transformers' BertForPreTraining under autocast, with LAMB made of torch's foreach kernels."""
    device = runtime.start(params, context)
    model = pretrain.load_model(params, device, dropout=not context.checking, fused_attention=params.fused_attention)
    epoch = data.synthetic_epoch(params, model.config.vocab_size)
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    others = [weight for weight in model.parameters() if weight.ndim <= 1]
    groups = [{"params": matrices, "lr": 1.0, "weight_decay": params.weight_decay}, {"params": others}]
    optimizer = Lamb(groups, weight_decay=0, eps=1e-6)
    scaler = torch.GradScaler(device.type, params.loss_scale, enabled=params.precision == "fp16")
    counter = itertools.count()

    def step() -> torch.Tensor:
        done = next(counter)
        ids, types, mask, follows, labels, _ = (tensor[done % len(tensor)].to(device) for tensor in epoch)
        optimizer.param_groups[0]["rate"] = optimizer.param_groups[1]["lr"] = params.learning_rate_at(done + 1)
        optimizer.zero_grad()
        with runtime.autocast(params, device):
            loss = model(ids, mask, types, labels=labels, next_sentence_label=follows).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.detach()

    return Workload(pretrain.with_drift(step, model.parameters()) if context.checking else step)
