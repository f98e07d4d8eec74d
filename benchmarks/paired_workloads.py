"""The workloads of paired_live.py, written as a user would write them."""

from measuring_workloads import bert, python_work

__all__ = ["bert", "gpt2", "python_work"]


def gpt2(attention="sdpa"):
    """GPT-2 training in bf16 on 16 x 1,024 tokens, which keeps a GPU busy."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config(attn_implementation=attention)).train()
        tokens = torch.randint(50_000, (16, 1024))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step
