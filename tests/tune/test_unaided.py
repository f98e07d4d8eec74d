"""Which knobs a function that declares none is offered, which go first, and what its owner is told. Nothing runs."""

import pytest

from pipeline.results import Hardware, Profile, ProfileRow, Result, Software
from pipeline.suite import Case
from pipeline.tune import Trial, Tuning, folder
from pipeline.tune.adoption import adoption
from pipeline.tune.knobs import changes, space_of
from pipeline.tune.leads import first_settings
from pipeline.tune.session import TuneRequest, tunable, tune
from pipeline.tune.survey import Survey
from pipeline.tune.unaided import in_terms_of, offered_knobs, plainer_settings
from pipeline.worker.runtime_knobs import KNOBS, effect_of

FP32_PRODUCT = ("aten::mm", "cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nn_align1>")
TF32_PRODUCT = ("aten::addmm", "sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32")
BF16_PRODUCT = ("aten::mm", "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_NNT")
TF32_CONVOLUTION = ("aten::cudnn_convolution", "sm90_xmma_fprop_implicit_gemm_f32f32_tf32f32_f32_nhwckrsc_nhwc")
RESIZE = ("aten::upsample_bilinear2d", "upsample_bilinear2d_out_frame<float, float>")
PLAIN, CUDNN, EFFICIENT = (
    f"aten::_scaled_dot_product_{name}" for name in ("attention_math", "cudnn_attention", "efficient_attention")
)


def surveyed(kernel, *calls, **fields):
    operator, name = kernel
    rows = [ProfileRow(kind="kernel", operator=operator, name=name, calls=1, ms=9)]
    usual = {"framework": "torch", "on_gpu": True, "cores": 8, "step_ms": 10, "host_share": 0.02}
    return Survey(rows=rows, calls=frozenset(calls), **usual | fields)


@pytest.fixture
def case(tmp_path):
    def make(text="import torch\ndef train(workers=1): ...", **settings):
        (tmp_path / "bench.py").write_text(text)
        return Case(name="mine", workload="bench.py:train", root=tmp_path, **settings)

    return make


BLAS = {"torch-blas": ("cublaslt",)}
HOST = {"python-gc": ("rare",), "glibc-malloc": ("keep",)}


@pytest.mark.parametrize(
    ("survey", "expected"),
    [
        (surveyed(RESIZE), {}),
        (surveyed(FP32_PRODUCT), BLAS | {"torch-tf32": (True,)}),
        (surveyed(FP32_PRODUCT, step_ms=1000, host_share=0.99), {"python-gc": ("rare",)}),
        (surveyed(TF32_PRODUCT, EFFICIENT), BLAS),
        (surveyed(TF32_PRODUCT, PLAIN), BLAS | {"torch-attention": ("auto", "efficient")}),
        (surveyed(BF16_PRODUCT, CUDNN), BLAS | {"torch-attention": ("flash", "efficient")}),
        (surveyed(BF16_PRODUCT, PLAIN), BLAS | {"torch-attention": ("auto", "cudnn", "flash", "efficient")}),
        (surveyed(TF32_CONVOLUTION), {"torch-cudnn-benchmark": (True,)}),
        (surveyed(RESIZE, "cudaMalloc"), {"torch-allocator": ("expandable", "async")}),
        (surveyed(RESIZE, "Torch-Compiled Region: 0/0"), {"torch-inductor": ("max-autotune-no-cudagraphs",)}),
        (surveyed(RESIZE, "enumerate(DataLoader)#__next__"), HOST | {"torch-threads": (1, 2, 4, 8)}),
        (surveyed(("matmul", "ampere_sgemm_128x64_nn"), framework="paddle"), {"paddle-tf32": (True,)}),
        (surveyed(RESIZE, framework="paddle", on_gpu=False, cores=1, host_share=0.5), HOST),
    ],
)
def test_only_the_knobs_that_the_profile_shows_can_matter_are_offered(survey, expected):
    knobs = offered_knobs(survey)
    assert {knob.name: knob.values for knob in knobs} == expected
    for knob in knobs:
        effects = [effect_of({knob.name: value}) for value in knob.values]
        assert all(effect.lines or effect.variables for effect in effects)


def test_every_knobs_lines_are_python():
    for name, knob in KNOBS.items():
        for value in knob.effects or [2]:
            compile("\n".join(effect_of({name: value}).lines), name, "exec")


@pytest.mark.parametrize(
    ("kernel", "precision"), [(FP32_PRODUCT, "fp32"), (TF32_CONVOLUTION, "tf32"), (BF16_PRODUCT, "bf16")]
)
def test_the_precision_is_read_from_the_kernels(kernel, precision):
    assert surveyed(kernel).precision == precision


def test_tf32_is_left_alone_where_outputs_cannot_be_checked(case):
    offered = offered_knobs(surveyed(FP32_PRODUCT))
    for space in (
        space_of(case(), 1, {}, checkable=False, offered=offered),
        space_of(case(tune={"torch-tf32": [True]}), 1, {}, checkable=False),
    ):
        assert [knob.values for knob in space.knobs if knob.name == "torch-tf32"] == [(None,)]


def test_a_function_with_no_framework_starts_no_tuning(case):
    with_torch, gpu = Software(packages={"torch": "2"}), Hardware(model="H200", driver="580")
    profile = Profile(steps=1, step_ms=1, busy_ms=1, rows=[])
    assert tunable(case()) and tunable(case(), Result(case="mine", hardware=gpu, profile=profile))
    assert tunable(case(), Result(case="mine", software=with_torch))  # a CPU takes no profile
    assert not tunable(case(), Result(case="mine", software=with_torch, hardware=gpu))
    assert not tunable(case(), Result(case="mine", software=Software(packages={"numpy": "2"})))
    assert not tunable(case("import time\ndef train(): ..."))
    assert not tunable(case(tune=False), Result(case="mine", profile=profile))


def leads(space, operations, present):
    return [changes(setting, present) for setting in first_settings(space, present, operations)]


def test_the_knobs_for_what_changed_go_first(case):
    space = space_of(case(), 1, {}, offered=offered_knobs(surveyed(FP32_PRODUCT, PLAIN, host_share=0.5)))
    default = {knob.name: None for knob in space.knobs}
    products = [{"torch-tf32": True}, {"torch-blas": "cublaslt"}]
    attention = [{"torch-attention": "auto"}, {"torch-attention": "efficient"}]
    assert leads(space, ["fused attention", "bmm", "softmax"], default) == attention + products
    assert leads(space, ["aten::addmm"], default) == products
    assert leads(space, ["aten::gelu"], default) == []


def test_a_users_own_knobs_are_pointed_at_by_their_names(case):
    present = {"attn_impl": "eager", "num_workers": 2}
    space = space_of(case(tune={"attn_impl": ["eager", "sdpa"], "num_workers": [2, 4]}), 1, present)
    assert leads(space, ["fused attention"], present) == [{"attn_impl": "sdpa"}]
    assert leads(space, ["enumerate(DataLoader)#__next__"], present) == [{"num_workers": 4}]


def test_an_earlier_trial_of_a_knob_that_is_not_offered_today_is_not_taken_for_the_default():
    earlier = [Trial(params={"torch-tf32": value, "python-gc": "rare"}) for value in (None, True)]
    [kept] = in_terms_of({"python-gc": None, "torch-blas": None}, earlier)
    assert kept.params == {"python-gc": "rare", "torch-blas": None}


def test_a_knob_that_only_rides_along_is_left_out_of_the_winner():
    def tried(tf32, gc, throughput):
        return Trial(params={"torch-tf32": tf32, "python-gc": gc}, throughput=throughput, is_checked=True)

    default, plain, leader = tried(None, None, 100), tried(True, None, 200), tried(True, "rare", 202)
    assert plainer_settings(leader, [default, plain, leader], within=0.02) == [plain]
    assert plainer_settings(leader, [default, plain, leader], within=0.005) == []
    assert plainer_settings(leader, [default, plain.but(is_checked=False), leader], within=0.02) == []


def test_the_cost_model_and_the_folder_know_runtime_knobs_from_earlier_tunings(case, tmp_path):
    counts = (None, 1, 2, 4, 8, 16)
    trials = [Trial(params={"torch-threads": count}, throughput=count or 3) for count in counts]
    best = {"torch-threads": 16}
    assert tune(TuneRequest(case=case(), mode="costmodel", history=trials)).best == best
    won = Tuning(case="mine", trials=trials, default={"torch-threads": None}, best=best, promoted=True, adoption="Do.")
    assert folder.present_setting([won], case()) == best
    folder.write_tuning(tmp_path, won)
    assert (tmp_path / "adopt.txt").read_text() == "Do.\n"
    folder.write_tuning(tmp_path, won.but(promoted=False, best=won.default))
    assert not (tmp_path / "adopt.txt").exists()


def test_a_winner_comes_with_its_variables_lines_and_arguments(case):
    mine = case(env={"POOL": "{workers} of {size}", "OTHER": "1"}, params={"workers": 1, "size": 2})
    assert adoption(mine, {"workers": 4, "size": 8, "torch-threads": 2, "torch-allocator": "async"}).splitlines() == [
        "Set before the job starts:",
        "    export POOL='4 of 8'",
        "    export PYTORCH_CUDA_ALLOC_CONF=backend:cudaMallocAsync",
        "Run once the model is built, before its first step:",
        "    import torch",
        "    torch.set_num_threads(2)",
        "Call the function with:",
        "    workers=4",
    ]


def test_a_commands_or_a_built_ins_winner_comes_with_its_own_kind_of_lines(tmp_path):
    command = Case(name="c", command=["train", "--name={name}"], params={"name": "a"}, root=tmp_path)
    assert adoption(command, {"name": "b; c"}) == "Run the command as:\n    train '--name=b; c'"
    told = adoption(Case(name="b", workload="torch.train_step", root=tmp_path), {"precision": "bf16", "compile": True})
    assert 'precision = "bf16", compile = true' in told and "torch.compile(model" in told and "fused" not in told
