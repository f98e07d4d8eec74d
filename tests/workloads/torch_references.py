"""Runs in the torch environment. Prints pairs of our numbers and those of an independent implementation."""

import json
import sys
from pathlib import Path

import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[2]))

from pipeline.workloads.batches import IGNORED, Batch
from pipeline.workloads.catalog import BUILTINS
from pipeline.workloads.torch import generate, moe, pretrain
from pipeline.workloads.torch.optimizers import Lamb
from pipeline.workloads.torch.pretrain import bert, data

CPU = torch.device("cpu")


def tiny(workload, **params):
    return BUILTINS[f"torch.{workload}"].resolve({"size": "tiny"} | params)


def bert_losses():
    params = tiny("pretrain", batch_size=64, masked_only=True)
    model = pretrain.load_model(params, CPU, dropout=False)
    for weight in model.parameters():  # fresh biases and norms are all alike, and would hide a mix-up
        weight.data += 0.1 * torch.randn_like(weight)
    batch = Batch(*(each[0] for each in data.synthetic_epoch(params, model.config.vocab_size)))
    assert not batch.attention_mask.all()
    # As in real data, the sequences differ in how many of their tokens are masked.
    batch.masked_labels[::2, : params.seq_len // 2] = IGNORED
    batch.mean_masked[:] = (batch.masked_labels != IGNORED).sum() / params.batch_size
    labels = {"labels": batch.masked_labels, "next_sentence_label": batch.next_sentence}
    ours = bert.Bert(model, params, params.masked_tokens)(batch)
    return ours, model(batch.ids, batch.attention_mask, batch.token_types, **labels).loss


def lamb_weights():
    ours = torch.randn(4, 3)
    paper, mean, square = ours.clone(), 0, 0
    optimizer = Lamb([{"params": [ours], "lr": 1.0, "rate": 0.1}], weight_decay=0.3, eps=1e-6)
    for step in (1, 2, 3):
        ours.grad = torch.randn(4, 3)
        mean, square = 0.9 * mean + 0.1 * ours.grad, 0.999 * square + 0.001 * ours.grad**2
        direction = mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-6) + 0.3 * paper
        paper -= 0.1 * paper.norm() / direction.norm() * direction
        optimizer.step()
    return ours, paper


def minicpm_logits():
    """With a residual scale of 1, MiniCPM is Mixtral."""
    params = tiny("moe", scope="model", scale_depth=2**0.5)
    model, ids = moe.make_module_and_input(params, CPU)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "num_key_value_heads": 4}
    config = transformers.MixtralConfig(
        vocab_size=1024, num_hidden_layers=2, rms_norm_eps=1e-6, rope_theta=1e4, **sizes
    )
    mixtral = transformers.MixtralForCausalLM(config)
    mixtral.model.embed_tokens.weight.data = mixtral.lm_head.weight.data = model.embedding
    for theirs, ours in zip(mixtral.model.layers, model.layers, strict=True):
        for name, weight in zip("qkvo", [*ours.attention.qkv.chunk(3), ours.attention.out], strict=True):
            getattr(theirs.self_attn, f"{name}_proj").weight.data = weight
        theirs.mlp.gate.weight.data = ours.experts.router
        theirs.mlp.experts.gate_up_proj.data, theirs.mlp.experts.down_proj.data = (
            ours.experts.gate_up,
            ours.experts.down,
        )
    return model(ids)[..., :8], mixtral(ids).logits[..., :8]


def sampled_shares():
    logits = torch.tensor([[0.5, 2.0, -1.0, 1.5, 1.0, 0.0]])
    drawn = generate.sample(logits.expand(100_000, -1), tiny("generate", top_k=5, top_p=0.8, temperature=0.9))
    for warper in (
        transformers.TemperatureLogitsWarper(0.9),
        transformers.TopKLogitsWarper(5),
        transformers.TopPLogitsWarper(0.8),
    ):
        logits = warper(None, logits)
    return drawn.flatten().bincount(minlength=6) / len(drawn), logits.softmax(-1)


def gpt2_text(weights="openai-community/gpt2", prompt="By morning, the benchmark had", new_tokens=12):
    """The parameters of `generate`, and the text that they must give."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(weights)
    model = transformers.AutoModelForCausalLM.from_pretrained(weights)
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), do_sample=False, max_new_tokens=new_tokens)
    return {"weights": weights, "prompt": prompt, "new_tokens": new_tokens}, tokenizer.decode(tokens[0])


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    pairs = {"bert": bert_losses(), "lamb": lamb_weights(), "minicpm": minicpm_logits(), "sampling": sampled_shares()}
    numbers = {name: [each.flatten().tolist() for each in pair] for name, pair in pairs.items()}
    print(json.dumps(numbers | {"gpt2": gpt2_text()}))
