// One kernel does whole experts. The warps of a job's blocks take the tiles of gate, up and down in turn,
// each at its own pace, so that some load while others compute. Before down, the job's blocks wait for each
// other, but for no other job: a slow fetch over PCIe holds up nothing else.
#include <cuda/atomic>

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/host_wait.cuh"
#include "kernels/cuda/tile.cuh"

namespace strata::cuda {
namespace {

extern __shared__ __align__(kLineBytes) uint4 shared[];

__device__ uint4* shared_at(int offset) { return shared + offset / 16; }

// One of ExpertPlan's matrices. The offsets count from the start of the expert.
struct ExpertMatrix {
  Matrix matrix;
  uint32_t offset;
  uint32_t bias_offset;  // 0 without a bias
  float* output;
  int output_stride;
};

struct ExpertMatrices {
  ExpertMatrix of[ExpertPlan::count];
};

// Where one row of a job is among the inputs, and among the outputs.
struct Place {
  int input;
  int output;
};

// A warp's next tile.
struct Cursor {
  int matrix;
  int tile;

  // Moves on by `tiles`, into the next matrix if need be. Past the last, `matrix` is `end`.
  __device__ Cursor after(int tiles, const ExpertPlan& plan, int end) const {
    Cursor next{matrix, tile + tiles};
    while (next.matrix < end && next.tile >= plan.tilings[next.matrix].tiles)
      next.tile -= plan.tilings[next.matrix++].tiles;
    return next;
  }
};

__device__ void record_time(uint64_t& latest) {
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<unsigned long long*>(&latest), clock_ns());
}

// A barrier for the blocks of one job. Blocks start in order and the card has room for all of a job's, so
// the wait is short unless the GPU is faulty. The limit counts polls, since the clock runs on while another
// process has the card.
__device__ void await_blocks(uint32_t& arrived, uint32_t expected) {
  constexpr int kMostPolls = 1 << 23;
  __syncthreads();
  if (threadIdx.x == 0) {
    const ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device> counter(arrived);
    counter.fetch_add(1, ::cuda::memory_order_release);
    for (int polls = 0; counter.load(::cuda::memory_order_acquire) < expected; ++polls) {
      if (polls == kMostPolls) __trap();
    }
  }
  __syncthreads();
}

__device__ void collect_answer(const ExpertWork& work, const ExpertUse& use) {
  if (threadIdx.x == 0) await_host(work.mail.mailbox->response, *work.request, work.wait);
  __syncthreads();
  const int float4s = work.routed.shapes.down.rows / 4;
  const auto index = [&](int i) {
    return (use.rows[i / float4s] * work.places + use.places[i / float4s]) * float4s + i % float4s;
  };
  // Each thread keeps four loads in flight, to overlap the latency of PCIe.
  const int count = use.row_count * float4s;
#pragma unroll 1
  for (int first = threadIdx.x; first < count; first += 4 * blockDim.x) {
    float4 values[4];
    int at[4];
    for (int j = 0; j < 4; ++j) {
      if (first + j * blockDim.x >= count) break;
      at[j] = index(first + j * blockDim.x);
      values[j] = __ldcv(reinterpret_cast<const float4*>(work.mail.outputs) + at[j]);
    }
    for (int j = 0; j < 4 && first + j * blockDim.x < count; ++j)
      reinterpret_cast<float4*>(work.outputs)[at[j]] = values[j];
  }
  record_time(work.times->cpu_answered);
}

// One block's pass over an expert, for up to N of its rows.
template <int N>
struct ExpertPass {
  const ExpertWork& work;
  const ExpertPlan& plan;
  const ExpertMatrices& matrices;
  const uint8_t* source;
  const Place* places;  // in shared memory
  int count;

  __device__ Stripe (*stripes() const)[N] {
    return reinterpret_cast<Stripe(*)[N]>(shared_at(plan.vectors_offset));
  }
  __device__ uint4* buffer() const {
    return shared_at(plan.tiles_offset + threadIdx.x / kWarp * plan.tile_bytes);
  }

  __device__ int rows_at(Cursor at) const {
    const int tile_rows = plan.tilings[at.matrix].tile_rows;
    return min(tile_rows, matrices.of[at.matrix].matrix.rows - at.tile * tile_rows);
  }

  __device__ Tile tile_at(Cursor at) const {
    const Tiling& tiling = plan.tilings[at.matrix];
    return {source + matrices.of[at.matrix].offset + at.tile * tiling.tile_rows * tiling.row_bytes,
            rows_at(at) * tiling.row_bytes};
  }

  __device__ void copy_inputs() const {
    const auto& [gate, up, down] = work.routed.shapes;
    if (is_float(gate.format) && is_float(up.format)) return;
#pragma unroll 1
    for (int v = 0; v < count; ++v) {
      const QuantizedValues vector =
          work.input.quantized + static_cast<size_t>(places[v].input) * gate.columns;
#pragma unroll 1
      for (unsigned i = threadIdx.x; i < gate.columns / 16; i += blockDim.x)
        stripes()[i / 16][v].copy(i, vector);
    }
  }

  // Makes the vectors of `down`. For a floating-point matrix they go to global memory, where every block of
  // the job writes the same values.
  __device__ void activate_inner(const Matrix& down) const {
    const unsigned float4s = down.columns / 4;
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < count * float4s; item += blockDim.x) {
      const unsigned v = N == 1 ? 0 : item / float4s;
      const unsigned i = item - v * float4s;
      const size_t at = static_cast<size_t>(places[v].output) * work.inner.width + 4 * i;
      const float4 values =
          activate(work.activation, __ldcg(reinterpret_cast<const float4*>(work.inner.gate + at)),
                   __ldcg(reinterpret_cast<const float4*>(work.inner.up + at)));
      is_float(down.format) ? store_4(work.inner.activated + at, values)
                            : stripes()[i / 64][v].put(i, values);
    }
  }

  __device__ const float* floats_of(int matrix, int v) const {
    return matrix < ExpertPlan::down
               ? work.input.values + static_cast<size_t>(places[v].input) * work.routed.shapes.gate.columns
               : work.inner.activated + static_cast<size_t>(places[v].output) * work.inner.width;
  }

  // Of a row's eight threads, the v-th stores the product with vector v.
  __device__ __forceinline__ void multiply(Cursor at, const uint8_t* tile) const {
    const ExpertMatrix& own = matrices.of[at.matrix];
    const Tiling& tiling = plan.tilings[at.matrix];
    const int rows = rows_at(at);
    const SharedCodebook books(shared_at(tiling.codebook_offset));
    const int first_row = at.tile * tiling.tile_rows;
    float* output = own.output +
                    static_cast<size_t>(places[min(exact_lane(), count - 1)].output) * own.output_stride +
                    first_row;
    visit_format(own.matrix.format, [&]<Format F>(FormatTag<F>) {
#pragma unroll 1
      for (int first = 0; first < rows; first += kWarpRows) {
        // Threads past the tile's end repeat its last row, since the shuffles need whole warps.
        const int my_row = min(first + row_in_warp(), rows - 1);
        const uint8_t* row = tile + my_row * tiling.row_bytes;
        float sums[N] = {};
        if constexpr (is_float(F)) {
#pragma unroll
          for (int v = 0; v < N; ++v) {
            if (v < count) sums[v] = dot_floats<F>(row, own.matrix.columns, floats_of(at.matrix, v));
          }
        } else {
          dot_blocks<F>(row, own.matrix.columns, stripes(), count, books, sums);
        }
        const float sum = fold_exact_lanes(sums);
        if (exact_lane() < count) output[my_row] = sum;
      }
    });
    if (own.bias_offset == 0) return;
    __syncwarp();
    const auto* biases = reinterpret_cast<const float*>(source + own.bias_offset) + first_row;
#pragma unroll 1
    for (int row = row_in_warp(); row < rows && exact_lane() < count; row += kWarpRows)
      output[row] += biases[row];
  }
};

__device__ void copy_biases(const ExpertLayout& layout, const uint8_t* from, uint8_t* to) {
#pragma unroll 1
  for (uint32_t at = layout.bias_offset + 16 * (blockIdx.x * blockDim.x + threadIdx.x); at < layout.bytes;
       at += 16 * gridDim.x * blockDim.x)
    *reinterpret_cast<uint4*>(to + at) = *reinterpret_cast<const uint4*>(from + at);
}

// blockIdx.y counts the jobs, after the shared expert if there is one.
template <int N>
__global__ void __launch_bounds__(kExpertWarps / 2 * kWarp, 2)
    run_jobs(const __grid_constant__ ExpertWork work, const __grid_constant__ ExpertPlan plan,
             const __grid_constant__ ExpertMatrices matrices, int window_rows, const Codebooks* books) {
  Place* places = reinterpret_cast<Place*>(shared_at(plan.places_offset));
  const int index = blockIdx.y - (work.shared_down.empty() ? 0 : 1);
  const bool is_shared = index < 0;
  // The shared expert's blocks do not wait for the previous kernel. That is the router, which touches none of
  // their memory.
  if (!is_shared) await_previous();
  launch_dependents();
  ExpertJob& job = work.jobs[max(index, 0)];
  const int row_count = is_shared ? window_rows : job.use.row_count;
  const uint8_t* source = is_shared ? work.shared_down.data : job.source;
  uint8_t* cache_slot = is_shared ? nullptr : job.cache_slot;
  const bool listed = is_shared || work.job_count == nullptr || index < *work.job_count;
  if (!listed | (source == nullptr) | (row_count == 0)) {
    if (listed && blockIdx.x == 0) collect_answer(work, job.use);
    return;
  }

  const int first_matrix = is_shared ? ExpertPlan::shared_down : ExpertPlan::gate;
  const int down = is_shared ? ExpertPlan::shared_down : ExpertPlan::down;
  const int job_warps = gridDim.x * (blockDim.x / kWarp);
#pragma unroll 1
  for (int i = first_matrix; i <= down; ++i) {
    const Format format = matrices.of[i].matrix.format;
    if (i == first_matrix || format != matrices.of[i - 1].matrix.format)
      copy_codebook(shared_at(plan.tilings[i].codebook_offset), format, *books);
  }

#pragma unroll 1
  for (int done = 0; done < row_count; done += N) {
    const ExpertPass<N> pass{work, plan, matrices, source, places, N == 1 ? 1 : min(N, row_count - done)};
    if (done > 0) __syncthreads();
    if (const int i = done + threadIdx.x; threadIdx.x < pass.count) {
      const int row = is_shared ? i : job.use.rows[i];
      places[threadIdx.x] = {row, row * work.places + (is_shared ? work.places - 1 : job.use.places[i])};
    }
    __syncthreads();
    if (!is_shared) pass.copy_inputs();
    commit_copies();
    Cursor at = Cursor{first_matrix}.after((blockIdx.x * blockDim.x + threadIdx.x) / kWarp, plan, down + 1);
    if (at.matrix <= down) pass.tile_at(at).copy_to(pass.buffer());
    commit_copies();
    await_copies_but<1>();

#pragma unroll 1
    for (int end = down; end <= down + 1; ++end) {
      if (end > down) {
        if (!is_shared) await_blocks(job.arrived, (done / N + 1) * gridDim.x);
        pass.activate_inner(matrices.of[down].matrix);
      }
      __syncthreads();
#pragma unroll 1
      while (at.matrix < end) {
        await_copies();
        __syncwarp();
        const Tile tile = pass.tile_at(at);
        pass.multiply(at, tile.in(pass.buffer()));
        if (cache_slot != nullptr && done == 0)
          tile.store(pass.buffer(), cache_slot + (tile.source - source));
        __syncwarp();
        at = at.after(job_warps, plan, down + 1);
        if (at.matrix <= down) pass.tile_at(at).copy_to(pass.buffer());
      }
    }
  }
  if (cache_slot != nullptr && work.routed.bias_offset != 0) copy_biases(work.routed, source, cache_slot);
  // A resident expert's blocks finish at about the same time, so only its first block records the time.
  if (work.times == nullptr || is_shared || (!job.fetched && blockIdx.x > 0)) return;
  __syncthreads();
  record_time(job.fetched ? work.times->fetched : work.times->resident);
}

}  // namespace

void run_experts(const LaunchContext& context, const ExpertWork& work, int most_jobs, int rows) {
  const ExpertLayout& layout = work.routed;
  const auto& [gate, up, down] = layout.shapes;
  const auto [gate_bias, up_bias, down_bias] = layout.bias_offsets();
  const ExpertMatrices matrices{{{gate, 0, gate_bias, work.inner.gate, work.inner.width},
                                 {up, layout.up_offset, up_bias, work.inner.up, work.inner.width},
                                 {down, layout.down_offset, down_bias, work.outputs, down.rows},
                                 {work.shared_down, 0, 0, work.outputs, down.rows}}};
  const ExpertCount experts =
      work.job_count == nullptr ? ExpertCount{most_jobs, most_jobs} : ExpertCount::of_window(most_jobs, rows);
  const ExpertPlan plan = plan_experts(context, layout.shapes, work.shared_down, experts, rows);
  launch(context, plan.vectors == 1 ? run_jobs<1> : run_jobs<kVectorsAtOnce>,
         {dim3(plan.blocks, most_jobs + (work.shared_down.empty() ? 0 : 1)), plan.warps * kWarp,
          static_cast<size_t>(plan.shared_bytes()), context.block_shared_bytes},
         work, plan, matrices, rows, context.codebooks);
}

}  // namespace strata::cuda
