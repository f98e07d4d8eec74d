"""Where the time went, in the user's terms: modules, source lines, and what replaced what."""

import pytest

from pipeline.explain import diff_profiles
from pipeline.measure import measure
from pipeline.results import Profile, ProfileRow
from pipeline.suite import load_suite
from pipeline.worker.profiling import LABEL_PREFIX, LABELLED_STEP

MAIN_THREAD, AUTOGRAD_THREAD, STREAM = 1, 2, 7

# Each is (module, forward operator, backward operator, microseconds on the device in each direction).
MLP = ("h.{}.mlp", "aten::addmm", "aten::mm", 4000)
FUSED = [("h.{}.attn", "aten::_flash_attention_forward", "aten::_flash_attention_backward", 1000)]
PLAIN = [
    ("h.{}.attn", "aten::bmm", "aten::bmm", 2000),
    ("h.{}.attn", "aten::mul", "aten::mul", 5000),
    ("h.{}.attn", "aten::_softmax", "aten::_softmax_backward_data", 1500),
]


def cuda_trace(layer, labelled=True):
    """One timed step of two layers, and a labelled one in which all is slower. Backward has a thread of its own."""
    events, clock = [], 0

    def add(category, name, duration, thread=MAIN_THREAD, start=None, **args):
        place = {"pid": 1, "tid": thread, "ts": clock if start is None else start, "dur": duration}
        events.append({"ph": "X", "cat": category, "name": name, **place, "args": args})

    def run(operator, micros, thread):
        nonlocal clock
        launch = len(events) + 1
        add("cpu_op", operator, 10, thread, clock + 2)
        add("cuda_runtime", "cudaLaunchKernel", 2, thread, clock + 4, correlation=launch)
        add("kernel", f"{operator}_kernel", micros, STREAM, clock + 20, correlation=launch)
        clock += 20 + micros

    for step, slowness in enumerate([1, 3] if labelled else [1]):
        began = clock
        work = [(module.format(index), *rest) for index in range(2) for module, *rest in layer]
        numbered = list(enumerate(work, 100 * step))
        for number, (module, forward, _, micros) in numbered:
            if step:
                add("user_annotation", f"{LABEL_PREFIX}module={module}&shape=16x1024", 18)
            add("cpu_op", "aten::outer", 14, start=clock + 1, **{"Sequence number": number, "Fwd thread id": 0})
            run(forward, micros * slowness, MAIN_THREAD)
        for number, (_, _, backward, micros) in reversed(numbered):
            add("cpu_op", "SomeBackward0", 16, AUTOGRAD_THREAD, **{"Sequence number": number, "Fwd thread id": 1})
            run(backward, micros * slowness, AUTOGRAD_THREAD)
        clock += 2
        if step:
            add("user_annotation", LABELLED_STEP, clock - began - 1, start=began)
        add("user_annotation", f"ProfilerStep#{step}", clock - began, start=began)
        clock += 1
    return events


def rows(*found):
    rows = [
        ProfileRow(kind="kernel", name=f"{op}_kernel", operator=op, calls=1, ms=ms, **more) for op, ms, more in found
    ]
    busy = sum(row.ms for row in rows)
    return Profile(steps=1, step_ms=busy, busy_ms=busy, rows=rows)


def test_the_labelled_step_places_kernels_of_both_passes_and_changes_no_time(profile):
    labelled, plain = (profile(cuda_trace([*FUSED, MLP], labelled)) for labelled in (True, False))
    assert (labelled.steps, labelled.step_ms, labelled.busy_ms) == (1, plain.step_ms, 20)
    assert {(row.operator, row.module, row.calls, row.ms) for row in labelled.rows if row.kind == "kernel"} == {
        ("aten::addmm", "h.*.mlp", 2, 8),
        ("aten::mm", "h.*.mlp", 2, 8),
        ("aten::_flash_attention_forward", "h.*.attn", 2, 2),
        ("aten::_flash_attention_backward", "h.*.attn", 2, 2),
    }
    assert {row.phase for row in labelled.rows} == {""}


def test_the_sentence_leads_with_what_replaced_what(profile):
    fused, plain = (profile(cuda_trace([*attention, MLP])) for attention in (FUSED, PLAIN))
    assert diff_profiles(fused, plain).summary == "in h.*.attn, fused attention was replaced by bmm and softmax: +30 ms"
    assert (
        diff_profiles(plain, fused).summary == "in h.*.attn, bmm and softmax were replaced by fused attention: -30 ms"
    )


def test_a_stored_profile_with_no_places_still_shows_the_replacement(profile):
    stored = profile(cuda_trace([*FUSED, MLP], labelled=False)).model_dump_json(exclude_defaults=True)
    assert "module" not in stored
    found = diff_profiles(Profile.model_validate_json(stored), profile(cuda_trace([*PLAIN, MLP])))
    assert found.summary == "fused attention was replaced by bmm and softmax: +30 ms"


def test_the_modules_of_a_trace_made_with_stacks_are_named_by_class(profile):
    events = cuda_trace([MLP], labelled=False)
    events.append({"ph": "X", "cat": "python_function", "name": "nn.Module: MLP_0", "pid": 1, "tid": 1, "dur": 18})
    placed = {(row.operator, row.ms) for row in profile(events).rows if row.module == "MLP"}
    assert placed == {("aten::addmm", 4), ("aten::mm", 4)}


def test_a_renamed_module_or_a_moved_line_is_not_news():
    def model(module, line):
        return rows(("aten::mm", 9, {"module": module}), ("aten::sort", 5, {"source": line, "function": "a.py:f"}))

    found = diff_profiles(model("mlp", "a.py:3"), model("ffn", "a.py:8"))
    assert not found.changed and not found.replacements


def test_a_replacement_outside_any_module_names_its_line():
    before = rows(("aten::topk", 1, {"source": "a.py:3", "function": "a.py:f"}))
    after = rows(("aten::sort", 5, {"source": "a.py:8", "function": "a.py:f"}))
    assert diff_profiles(before, after).summary == "in a.py:8, topk was replaced by sort: +4 ms"


def test_one_replacement_in_several_modules_is_told_once():
    def model(operator, ms):
        return rows(*((operator, ms, {"module": module}) for module in ("ln_1", "ln_2")))

    found = diff_profiles(model("aten::native_layer_norm", 1), model("aten::rsqrt", 3))
    assert found.summary == "in ln_1 and ln_2, layer_norm was replaced by rsqrt: +4 ms"


def test_a_small_replacement_does_not_hide_a_large_loss_and_a_new_shape_is_said():
    before = rows(("aten::mm", 10, {"module": "head", "shape": "8x128"}), ("aten::relu", 1, {"module": "act"}))
    after = rows(("aten::mm", 20, {"module": "head", "shape": "8x256"}), ("aten::gelu", 2, {"module": "act"}))
    found = diff_profiles(before, after)
    assert found.summary == "in head, aten::mm takes 10 ms more a step, on an input of 8x256 in place of 8x128"
    assert [(each.old, each.new) for each in found.replacements] == [(["relu"], ["gelu"])]


def test_a_loss_beside_a_replacement_is_not_put_down_to_it():
    def model(products, ms, update):
        return rows(*[("aten::mm", ms, {})] * products, (update, 5, {}))

    found = diff_profiles(model(100, 1, "aten::_fused_adamw_"), model(101, 2, "aten::lerp_"))
    assert found.summary.startswith("aten::mm takes 102 ms more")
    assert [each.delta_ms for each in found.replacements] == [0]


GPT2 = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

def train(attention):
    torch.set_num_threads(1)
    sizes = dict(n_layer=2, n_head=4, n_embd=32, vocab_size=64)
    model = GPT2LMHeadModel(GPT2Config(attn_implementation=attention, attn_pdrop=0, **sizes))
    tokens = torch.randint(64, (1, 768))

    def step():
        logits = model(tokens).logits
        logits.cumsum(1).mean().backward()

    return step
"""


@pytest.mark.long
def test_real_fused_attention_gives_way_to_plain_attention(tmp_path):
    (tmp_path / "gpt.py").write_text(GPT2)
    profiles = []
    for attention in ("sdpa", "eager"):
        case = f'workload = "gpt.py:train"\nparams = {{ attention = "{attention}" }}\nenvironment = "torch"\ngpus = 0'
        (tmp_path / "nightbench.toml").write_text(f"[cases.gpt]\n{case}")
        result = measure(load_suite(tmp_path / "nightbench.toml").case("gpt"), run="n", launches=1, trace=True)
        assert result.profile, result.reason
        profiles.append(result.profile)

    [replacement] = diff_profiles(*profiles).replacements
    assert (replacement.where, replacement.old) == (["transformer.h.*.attn"], ["fused attention"])
    assert {"bmm", "softmax"} <= set(replacement.new)
    places = {(row.name, row.module, row.source, row.shape) for row in profiles[1].rows}
    assert ("aten::_softmax_backward_data", "transformer.h.*.attn", "", "1x768x32") in places
    assert ("aten::cumsum", "", "gpt.py:13", "") in places
