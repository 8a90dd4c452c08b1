"""The kernels of a decoder-only model, under the names that each platform gives them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class Kernel:
    operator: str
    cuda_name: str
    npu_name: str
    shapes: tuple[tuple[int, ...], ...] = ()
    state: Literal["compute", "comm", "copy"] = "compute"
    # For collectives: the name in NCCL's metadata, the host range, and the kernel of older NCCL.
    collective: str = ""
    host_range: str = ""
    old_cuda_name: str = ""


_HIDDEN = (4096, 3584)
_WIDE = (4096, 18944)
_HEADS = (4096, 28, 128)
_LOGITS = (4096, 152064)
_FLASH_TRAITS = "Flash_fwd_kernel_traits<128, 128, 64, 4, false, false, cutlass::bfloat16_t>"
_GEMM = (
    "sm90_xmma_gemm_bf16bf16_bf16f32_f32_{}_n_tilesize128x256x64"
    "_warpgroupsize2x1x1_execute_segment_k_off_kernel__5x_cublas"
)
_ELEMENTWISE = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{0}, std::array<char*, 2ul> >"
    "(int, at::native::{0}, std::array<char*, 2ul>)"
)
_MATMUL_NPU = "aclnnMatmul_MatMulCommon_MatMulV2"

NORM = Kernel("aten::rms_norm", "triton_red_fused_mean_mul_pow_rsqrt_0", "RmsNorm", (_HIDDEN, (3584,)))
QKV = Kernel("aten::addmm", "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_bias_TNT", _MATMUL_NPU, (_HIDDEN,))
ATTENTION = Kernel(
    "flash_attn::_flash_attn_varlen_forward",
    f"void flash::flash_fwd_kernel<{_FLASH_TRAITS}, false, true, false>(flash::Flash_fwd_params)",
    "aclnnFlashAttentionVarLenScore_FlashAttentionScore_FlashAttentionScore",
    (_HEADS, (4096, 4, 128), (4096, 4, 128)),
)
MLP_UP = Kernel("aten::mm", _GEMM.format("tn"), _MATMUL_NPU, (_HIDDEN, (3584, 37888)))
SILU = Kernel("aten::silu", _ELEMENTWISE.format("SiluFunctor<c10::BFloat16>"), "SwiGlu", (_WIDE,))
MLP_DOWN = Kernel("aten::mm", _GEMM.format("tn"), _MATMUL_NPU, (_WIDE, (18944, 3584)))
INPUT_GRAD = Kernel("aten::mm", _GEMM.format("nn"), _MATMUL_NPU, (_HIDDEN, (3584, 18944)))
WEIGHT_GRAD = Kernel("aten::mm", _GEMM.format("nt"), _MATMUL_NPU, ((18944, 4096), _HIDDEN))
SILU_GRAD = Kernel(
    "aten::silu_backward", _ELEMENTWISE.format("SiluBackwardFunctor<c10::BFloat16>"), "SwiGluGrad", (_WIDE,)
)
ATTENTION_GRAD = Kernel(
    "flash_attn::_flash_attn_varlen_backward",
    "void flash::flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<Flash_bwd_kernel_traits<128, 64, 128, 8, "
    "2, 4, 2, false, false, cutlass::bfloat16_t>, false, true>(flash::Flash_bwd_params)",
    "aclnnFlashAttentionUnpaddingScoreGrad_FlashAttentionScoreGrad_FlashAttentionScoreGrad",
    (_HEADS, _HEADS),
)
EMBEDDING_GRAD = Kernel(
    "aten::embedding_dense_backward",
    "void at::native::(anonymous namespace)::compute_grad_weight<c10::BFloat16, long>(long const*, long)",
    "aclnnEmbeddingDenseBackward_EmbeddingDenseGradV2",
    (_HIDDEN, (4096,)),
)
LOG_SOFTMAX = Kernel(
    "aten::_log_softmax",
    "void at::native::(anonymous namespace)::cunn_SoftMaxForward<8, c10::BFloat16, float, float, "
    "at::native::(anonymous namespace)::LogSoftMaxForwardEpilogue>(float*, c10::BFloat16 const*, int)",
    "aclnnLogSoftmax_LogSoftmaxAiCore_LogSoftmaxV2",
    (_LOGITS,),
)
ADAM = Kernel(
    "aten::_fused_adamw_",
    "void at::native::(anonymous namespace)::multi_tensor_apply_kernel<FusedOptimizerTensorListMetadata<4>, "
    "FusedAdamMathFunctor<float, 4, (at::native::ADAM_MODE)1, false> >(double, double, double)",
    "aclnnApplyAdamWV2_ApplyAdamWV2",
    ((14565376,),),
)
DECODE_GEMM = Kernel(
    "aten::mm", "nvjet_tst_128x64_64x8_2x1_v_bz_splitK_TNT", _MATMUL_NPU, ((256, 3584), (3584, 37888))
)
PAGED_ATTENTION = Kernel(
    "_vllm_fa2_C::varlen_fwd",
    f"void flash::flash_fwd_splitkv_kernel<{_FLASH_TRAITS}, false, false, true>(flash::Flash_fwd_params)",
    "PagedAttentionMaskNdKernel",
    ((256, 28, 128),),
)
SAMPLE = Kernel(
    "aten::argmax",
    "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::ArgMaxOps<float>, "
    "unsigned int, long, 4> >(at::native::ReduceOp<float, at::native::ArgMaxOps<float> >)",
    "aclnnArgMax_ArgMaxV2AiCore_ArgMaxV2",
    ((256, 152064),),
)

# Each kernel with its share of the layer's time.
Layer = tuple[tuple[Kernel, float], ...]
FORWARD: Layer = (
    (NORM, 0.04),
    (QKV, 0.14),
    (ATTENTION, 0.2),
    (MLP_UP, 0.37),
    (SILU, 0.05),
    (MLP_DOWN, 0.2),
)
BACKWARD: Layer = ((INPUT_GRAD, 0.35), (SILU_GRAD, 0.05), (WEIGHT_GRAD, 0.35), (ATTENTION_GRAD, 0.25))
DECODE: Layer = ((PAGED_ATTENTION, 0.4), (DECODE_GEMM, 0.6))

# Both spellings of a copy occur in real traces.
COPY_IN = Kernel("aten::copy_", "Memcpy HtoD (Pageable -> Device)", "MEMCPY_ASYNC", ((8, 4096),), "copy")
COPY_WEIGHTS = Kernel("aten::copy_", "[CUDA memcpy HtoD]", "MEMCPY_ASYNC", ((14565376,),), "copy")
MEMSET = Kernel("aten::zero_", "Memset (Device)", "MEMSET_ASYNC", ((14565376,),), "copy")


def _collective(name: str, host_range: str, nccl_name: str, hccl_name: str, elements: int) -> Kernel:
    return Kernel(
        operator=f"c10d::{name}_",
        cuda_name=f"ncclDevKernel_{nccl_name}_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
        npu_name=hccl_name,
        shapes=((elements,),),
        state="comm",
        collective=name,
        host_range=f"nccl:{host_range}",
        old_cuda_name=(
            f"ncclKernel_{nccl_name.split('_')[0]}_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)"
        ),
    )


ALL_GATHER = _collective("_allgather_base", "_all_gather_base", "AllGather", "allGather", 14565376)
GATHER_ROOT = _collective("_allgather_base", "_all_gather_base", "AllGather", "allGather", 229376)
REDUCE_SCATTER = _collective(
    "_reduce_scatter_base", "_reduce_scatter_base", "ReduceScatter_Sum_bf16", "reduceScatter", 14565376
)
ALL_REDUCE = _collective("allreduce", "all_reduce", "AllReduce_Sum_bf16", "allReduce", 917504)
REDUCE_NORM = _collective("allreduce", "all_reduce", "AllReduce_Sum_bf16", "allReduce", 1)
# Megatron batches its sends and receives, and the kernel then names neither its group nor its peer.
SEND_RECV = Kernel(
    "c10d::send",
    "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)",
    "batchSendRecv",
    (_HIDDEN,),
    "comm",
    host_range="nccl:coalesced",
)
