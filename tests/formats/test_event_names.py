import pytest

from rl_insight_tui.formats.event_names import is_comm_kernel

COMMUNICATES = """
ncclKernel_AllReduce_RING_LL_Sum_float(ncclDevComm*, unsigned long, ncclWork*)
ncclDevKernel_Generic_4
ncclSymkDevKernel_AllGather_STMC
void rccl_main_kernel<1, false>(ncclDevComm*)
mscclKernel_Sum_half_LL
void mscclpp::executionKernel<__half, mscclpp::LL16Packet>(int)
void (anonymous namespace)::all_reduce_one_shot_push_kernel<__nv_bfloat16, 8u, true>
void vllm::cross_device_reduce_2stage<__half, 8>(vllm::RankData*)
_ZN5aiter26cross_device_reduce_1stageIDF16bLi8EEEvPNS_8RankDataE
_Z24ncclDevKernel_Generic_2I3fooEv
void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_twoshot_sync<(flashinfer::Pattern)1>
void flashinfer::trtllm_mnnvl_allreduce::rmsNormLamport<float>
twoshotAllreduceKernel
void tensorrt_llm::kernels::oneShotAllReduceKernel<half, 2>
void quickreduce::allreduce_prototype_twoshot<AllReduceTwoshot<__half, CodecQ4<__half, 2>, true>, __half>
void (anonymous namespace)::multimem_all_gather_kernel<16>
void c10d::symmetric_memory::barrier_kernel(unsigned int**, int)
void deep_ep::internode_ll::dispatch<true, 7168>
void hybrid_ep::combine_kernel<128, 8>(hybrid_ep::Args)
void hybrid_ep::device_sync_kernel<8>
EpDispatchIntraNodeKernel_bf16
void tensorrt_llm::kernels::moe_comm::moeA2ACombineKernel<half, 8>
nvshmemi_proxy_rma_entrypoint
void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)
void sync_on_stream_kernel_threadgroup<(threadgroup_t)2>(int)
void fcollect_on_stream_kernel<float>(int, float*, float const*, unsigned long)
void userbuffers_fp16_sum_inplace_gpu_rw_ag<4>(int)
kuserbuffers_pushsend
"""
COMPUTES = """
triton_poi_fused_all_reduce_0
triton_red_fused_add_all_gather_into_tensor_reduce_scatter_tensor_7
void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float>>
void at::native::vectorized_gather_kernel<16, long>(char*)
void cublasLt::splitKreduce_kernel<32, 16>
void flash::flash_fwd_splitkv_combine_kernel<128>
void softmax_kernel<flash::Allreduce<4>>(AllGatherParams)
_ZN5flash14softmax_kernelINS_9AllreduceILi4EEEEEvv
small_reduce_kernel
block_all_reduce_sum_f32_kernel
fused_all_gather_matmul_kernel
_combined_routing_compute
sleep_dispatch
"""


@pytest.mark.parametrize("name", COMMUNICATES.strip().splitlines())
def test_these_communicate(name):
    assert is_comm_kernel(name)


@pytest.mark.parametrize("name", COMPUTES.strip().splitlines())
def test_these_compute(name):
    assert not is_comm_kernel(name)
