"""Classes of kernels: by name, by the operator that launched them, and by the user's rules."""

import sqlite3
from contextlib import closing

import pytest

from rl_insight_tui.analysis import scope as scopes
from rl_insight_tui.analysis.kernels.classes import by_class, class_intervals, kernel_class
from rl_insight_tui.analysis.scope import Scope, unwatched
from rl_insight_tui.formats.ascend.device import operator_type
from rl_insight_tui.formats.model import Kind
from rl_insight_tui.report.views import VIEW_TABLES, all_views
from rl_insight_tui.store.events import read_events
from tests import traces as t
from tests.traces import US

NAMES = {
    "gemm": """
        ampere_bf16_s16816gemm_bf16_128x256_ldg8_f2f_stages_64x3_tn
        nvjet_tst_192x192_64x4_2x1_v_bz_coopB_bias_TNN
        void cutlass::Kernel2<cutlass_80_tensorop_bf16_s16816gemm_relu_bf16_64x64_32x6_tn_align8>(Params)
        void cublasLt::splitKreduce_kernel<32, 16, int, float>(cublasSplitKParams<float>)
        Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT64x32x256_MI16x16x1_SN
        void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemm_xdl_cshuffle_v3>(Argument)
        void deep_gemm::sm90_fp8_gemm_1d2d_impl<0u, 7168u>(float*)
        void marlin::Marlin<__nv_bfloat16, 256>(int4 const*)
        _w8a8_block_fp8_matmul
        triton_tem_fused_addmm_relu_3
        aclnnMatmul_MatMulV3Common_MatMulV3
        Conv2DBackpropInput5""",
    "attention": """
        void flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, cutlass::bfloat16_t>>(Params)
        void cutlass::device_kernel<flash::FlashAttnFwdSm90<cutlass::gemm::GemmShape<1>>>(Params)
        void flashinfer::BatchPrefillWithPagedKVCacheKernel<KernelTraits>(Params)
        fmhaSm100Kernel_QkvBfloat16OBfloat16H128PagedKvCausalP16
        cudnn_generated_fort_native_sdpa_sm90_flash_bprop_wgmma_f16_knob_26
        _ZN5aiter24fmha_bwd_hd128_bf16_a32E
        void vllm::reshape_and_cache_flash_kernel<__nv_bfloat16>(long const*)
        _fwd_grouped_kernel_stage1
        chunk_gated_delta_rule_fwd_kernel_h_blockdim64
        aclnnFlashAttentionScoreGrad_FlashAttentionScoreGrad_FlashAttentionScoreGrad""",
    "norm": """
        void vllm::fused_add_rms_norm_kernel<c10::BFloat16, 8>(c10::BFloat16*)
        void flashinfer::norm::FusedAddRMSNormKernel<8u, __nv_bfloat16>(float)
        void transformer_engine::normalization::ln_bwd_tuned_kernel<Kernel_traits>(BackwardKernelParams)
        void cuApplyLayerNorm<c10::Half, float, c10::Half>(float*)
        _rms_norm_backward_kernel
        triton_red_fused__to_copy_add_mean_mul_pow_rsqrt_0
        aclnnAddRmsNorm_AddRmsNorm_AddRmsNorm""",
    "elementwise": """
        void at::native::vectorized_elementwise_kernel<4, at::native::GeluCUDAKernelImpl>(int)
        void at::native::(anonymous namespace)::distribution_elementwise_grid_stride_kernel<normal_kernel>()
        void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, unsigned int, 4>(float*)
        void at::native::detail::chunk_cat_cuda_kernel<float, c10::BFloat16>(c10::BFloat16**, float*)
        void vllm::act_and_mul_kernel<c10::BFloat16, &vllm::silu_kernel>(int)
        void transformer_engine::fused_rope_forward_kernel<__nv_bfloat16>(int)
        triton_poi_fused_constant_pad_nd_moe_forward_0
        _swiglu_forward_kernel
        per_token_group_quant_8bit_kernel
        aclnnMm_MatMulCommon_MemSet
        aclnnDivs_RealDivAiCore_RealDiv
        trans_TransData_12""",
    "reduce": """
        void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, MeanOps<float>>>(ReduceOp)
        void at::native::(anonymous namespace)::cunn_SoftMaxForward<4, float>(float*)
        liger_cross_entropy_kernel
        void at_cuda_detail::cub::DeviceRadixSortOnesweepKernel<Policy900>(int*)
        aclnnReduceSum_ReduceSumOpAiCore_ReduceSum""",
    "moe": """
        fused_moe_kernel
        void vllm::moe::topkGatingSoftmax<8, 64, 4, 16>(float const*)
        void ck::kernel_moe_gemm<GridwiseMoeGemm>(Argument)
        _matmul_ogs_NNT_bf16xbf16xmxfp4_128x128x128x1_swiglu
        aclnnGroupedMatmulV4_GroupedMatmul_GroupedMatmul""",
    "optimizer": """
        void multi_tensor_apply_kernel<TensorListMetadata<4>, AdamFunctor<float, float>>(int)
        void at::native::(anonymous namespace)::multi_tensor_apply_kernel<FusedAdamMathFunctor<float>>(int)
        aclnnApplyAdamWV2_ApplyAdamWV2_ApplyAdamWV2""",
    "sampling": """
        void flashinfer::sampling::TopKTopPSamplingFromProbKernel<1024u>(float*)
        _gumbel_sample_kernel""",
    "other": "my_own_kernel",
}


@pytest.mark.parametrize("expected", NAMES)
def test_the_names_of_many_libraries(expected):
    names = [line.strip() for line in NAMES[expected].strip().splitlines()]
    assert {name: kernel_class(name, Kind.COMPUTE) for name in names} == dict.fromkeys(names, expected)


@pytest.fixture
def trace(tmp_path):
    events = [
        t.annotation("compute_log_prob", 0, 400),
        t.annotation("update_actor", 400, 900),
        t.kernel(0, 5, "queued_before"),
        *(t.operator(10, 20), t.launch(12, 1), t.kernel(100, 200, "opaque", correlation=1)),
        t.operator(30, 60, "aten::scaled_dot_product_attention"),
        *(t.operator(35, 45, "aten::bmm"), t.launch(40, 2), t.kernel(200, 250, "sgemm", correlation=2)),
        t.operator(70, 90, "aten::linear"),
        *(t.operator(72, 80, "aten::copy_"), t.launch(75, 3), t.kernel(250, 270, "opaque", correlation=3)),
        *(t.launch(15, 4, tid=8), t.kernel(270, 280, "opaque", correlation=4)),  # another thread's
        t.annotation("Optimizer.step#AdamW.step", 410, 450),
        *(t.operator(415, 425, "aten::mul_"), t.launch(420, 5), t.kernel(500, 540, "mul", correlation=5)),
        *(t.nccl(500, 700), t.memcpy(710, 717)),
    ]
    return t.write_trace(tmp_path / "trace.json", events)


def times(rows):
    return {row["name"]: row["total_ns"] / US for row in rows}


def test_the_launching_operator_decides(cli, trace):
    rows = cli.rows("summary", trace, "--by", "class")
    expected = {"comm": 200, "gemm": 100, "attention": 50, "optimizer": 40, "elementwise": 20, "other": 15}
    assert list(times(rows).items()) == [*expected.items(), ("copy", 7)]
    assert rows[0]["share"] == pytest.approx(200 / 432)
    in_update = cli.rows("summary", trace, "--by", "class", "--phases", "actor_update")
    assert times(in_update) == {"comm": 200, "optimizer": 40, "copy": 7}


def test_the_users_rules_come_first(cli, trace, tmp_path, monkeypatch):
    config = t.write(tmp_path / "config.toml", '[[classes]]\npattern = "^opa"\nclass = "mine"\n')
    monkeypatch.setenv("RL_INSIGHT_TUI_CONFIG", str(config))
    assert times(cli.rows("summary", trace, "--by", "class"))["mine"] == 130


def test_a_scope_narrows_by_range_and_phase(trace):
    run = t.load(trace)
    marked = by_class(Scope(run, run.lanes, (150 * US, 210 * US))).rows  # the launches lie before it
    assert times(marked.to_dicts()) == {"gemm": 50, "attention": 10}
    assert marked.select("lane", "start_ns", "end_ns").row(0) == ("r0", 100 * US, 200 * US)
    chosen = by_class(Scope(run, run.lanes, phases=frozenset({"actor_update"}))).rows
    assert set(chosen["name"]) == {"comm", "optimizer", "copy"}
    assert class_intervals(run, run.lanes[0])["attention"].starts.tolist() == [200 * US]


@pytest.mark.parametrize("view", all_views().values(), ids=VIEW_TABLES)
def test_no_view_depends_on_how_many_events_are_read_at_once(view, monkeypatch):
    run = t.load(t.SAMPLES / "verl_gpu" / "profile")
    scope = Scope(run, run.lanes[:1], steps=frozenset({2}))
    whole = view.answer(scope, unwatched).rows.drop("event", "start_ns", "end_ns", "capture")
    monkeypatch.setattr(scopes, "EVENTS_AT_ONCE", 300)
    assert view.answer(scope, unwatched).rows.select(whole.columns).equals(whole)
    assert view.answer(Scope(run, ()), unwatched).rows.is_empty()


def test_totals_add_up_and_little_is_left_over_on_every_real_trace(corpus):
    patterns = (
        "kineto/[hkp]*",
        "kineto/tracelens-h100",
        "kineto/*-inference/*",
        "ascend-*/ms*",
        "nsys-sqlite/*/*.sqlite",
    )
    paths = [path for pattern in patterns for path in (corpus / "public").glob(pattern)]
    assert len(paths) > 15
    for path in paths:
        run = t.load(path, jobs=1)
        rows = by_class(Scope(run, run.lanes)).rows
        work = read_events(run, kinds=(Kind.COMPUTE, Kind.COMM, Kind.COPY))
        assert rows["total_ns"].sum() == (work["end_ns"] - work["start_ns"]).sum(), path
        assert rows.filter(name="other")["share"].sum() < 0.05, path


def test_an_ascend_kernel_has_the_class_of_the_vendors_operator_type(corpus):
    path = next((corpus / "public/ascend-db/msinsight-level1").rglob("ascend_pytorch_profiler_0.db"))
    sql = (
        "SELECT DISTINCT n.value, o.value FROM COMPUTE_TASK_INFO c "
        "JOIN STRING_IDS n ON n.id = c.name JOIN STRING_IDS o ON o.id = c.opType"
    )
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as db:
        pairs = db.execute(sql).fetchall()
    assert len(pairs) > 40 and [operator_type(name) for name, _ in pairs] == [stated for _, stated in pairs]
