// Two kernels, with a block for each tile of each job: the first does gate, up and SwiGLU, the second down.
#include <cuda/atomic>

#include "kernels/cuda/experts.h"
#include "kernels/cuda/tile.cuh"

namespace strata::cuda {
namespace {

constexpr int kMostTileRows = kTileThreads / exact::kLanes;

// How one kernel cuts up routed experts, or the shared one.
struct Cut {
  int tile_rows;
  int up_piece;  // where the up tile starts in shared memory, after the gate's
};

struct Plan {
  Cut routed;
  Cut shared;
  int tile_pieces;
  int vectors_per_pass;
};

__device__ void note_time(uint64_t& latest) {
  if (threadIdx.x == 0) atomicMax(reinterpret_cast<unsigned long long*>(&latest), clock_ns());
}

// One block's view of its job.
struct Task {
  const ExpertJob& job;
  bool shared;
  Expert expert;
  Cut cut;
  int first;  // the tile's first row

  __device__ Task(const ExpertWork& work, const Plan& plan)
      : job(work.jobs->jobs[blockIdx.y]),
        shared(job.use.expert == kSharedExpert),
        expert(shared ? work.shared : work.routed.at(job.source)),
        cut(shared ? plan.shared : plan.routed),
        first(blockIdx.x * cut.tile_rows) {}

  __device__ bool on_cpu() const { return !shared && job.source == nullptr; }
  __device__ size_t output_index(const Post& post, int i) const {
    return job.use.rows[i] * post.places + job.use.places[i];
  }

  // Rows are multiples of 32, so every tile is whole.
  __device__ Tile load(uint4* to, const Matrix& matrix) const {
    return Tile(to, matrix.row(first), cut.tile_rows * static_cast<int>(matrix.row_bytes()));
  }

  // A resident expert's tiles end together, so the first speaks for all.
  __device__ void note_done(LayerTimes::Done& done) const {
    if (job.fetched || blockIdx.x == 0) note_time(job.fetched ? done.fetched : done.resident);
  }

  __device__ void keep(const Tile& tile, const Matrix& matrix) const {
    if (job.landing != nullptr) tile.keep(job.landing + (matrix.row(first) - job.source));
  }
};

template <int N>
__global__ void __launch_bounds__(kTileThreads, N == 1 ? 4 : 3)
    gate_and_up(const __grid_constant__ ExpertWork work, const __grid_constant__ Plan plan,
                const Codebooks* books) {
  extern __shared__ uint4 shared[];
  __shared__ float results[N][kMostTileRows];
  await_inputs();
  if (blockIdx.y >= work.jobs->count) return;
  const Task task(work, plan);
  const Matrix& gate = task.expert.gate;
  const Matrix& up = task.expert.up;
  if (task.on_cpu() || task.first >= gate.rows) return;
  const Tile gate_tile = task.load(shared, gate);
  const Tile up_tile = task.load(shared + task.cut.up_piece, up);

  // The first half of the block takes the gate's rows, and the second half the same rows of up.
  constexpr int kHalf = kMostTileRows / 2;
  const int mine = threadIdx.x / exact::kLanes;
  const Format format = mine < kHalf ? gate.format : up.format;
  const uint8_t* row = mine < kHalf ? gate_tile.data() + mine * gate.row_bytes()
                                    : up_tile.data() + (mine - kHalf) * up.row_bytes();

  const int row_count = N == 1 ? 1 : task.job.use.row_count;
  for (int done = 0; done < row_count; done += plan.vectors_per_pass) {
    Vectors<N> x{.count = N == 1 ? 1 : min(plan.vectors_per_pass, row_count - done),
                 .columns = gate.columns,
                 .shared = shared + plan.tile_pieces};
    for (int v = 0; v < N; ++v)
      x.values[v] = work.input + task.job.use.rows[min(done + v, row_count - 1)] * gate.columns;
    if (!is_float(gate.format) || !is_float(up.format)) x.quantize();
    await_copies();
    __syncthreads();

    float sums[N];
    dot_row(format, mine % kHalf < task.cut.tile_rows ? row : nullptr, x, exact::kLanes, *books, sums);
    if (threadIdx.x % exact::kLanes == 0) {
      for (int v = 0; v < N; ++v) results[v][mine] = sums[v];
    }
    __syncthreads();
    if (const int v = threadIdx.x / kHalf, i = threadIdx.x % kHalf; v < x.count && i < task.cut.tile_rows) {
      work.inner[task.output_index(work.post, done + v) * work.inner_width() + task.first + i] =
          exact::swiglu(results[v][i], results[v][kHalf + i]);
    }
  }
  task.keep(gate_tile, gate);
  task.keep(up_tile, up);
  task.note_done(work.times->gate_up);
}

// Spins until the CPU has answered this layer's request, or is given up on.
__device__ void await_answer(const ExpertWork& work) {
  using SystemFlag = ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_system>;
  const ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device> stalled(*work.stalled);
  if (stalled.load(::cuda::memory_order_relaxed) != 0) return;
  Mailbox& mailbox = *work.post.mailbox;
  const uint32_t request = work.jobs->request;
  const uint64_t deadline = clock_ns() + work.patience_ns;
  for (int polls = 1; SystemFlag(mailbox.answered).load(::cuda::memory_order_acquire) != request; ++polls) {
    if (polls % 256 == 0 &&
        (clock_ns() > deadline || SystemFlag(mailbox.abandoned).load(::cuda::memory_order_relaxed) != 0)) {
      stalled.store(1, ::cuda::memory_order_relaxed);
      return;
    }
  }
}

__device__ void collect_answer(const ExpertWork& work, const Task& task) {
  if (threadIdx.x == 0) await_answer(work);
  __syncthreads();
  const int fours = task.expert.down.rows / 4;
  for (int i = 0; i < task.job.use.row_count; ++i) {
    const size_t start = task.output_index(work.post, i) * fours;
    const auto* from = reinterpret_cast<const float4*>(work.post.outputs) + start;
    auto* to = reinterpret_cast<float4*>(work.outputs) + start;
    // Four loads cross the link together.
    for (int first = threadIdx.x; first < fours; first += 4 * kTileThreads) {
      float4 values[4];
      for (int j = 0; j < 4; ++j) {
        if (first + j * kTileThreads < fours) values[j] = __ldcv(from + first + j * kTileThreads);
      }
      for (int j = 0; j < 4; ++j) {
        if (first + j * kTileThreads < fours) to[first + j * kTileThreads] = values[j];
      }
    }
  }
}

// The jobs were complete before gate_and_up began, so this kernel loads its weights while that one runs.
template <int N>
__global__ void __launch_bounds__(kTileThreads, N == 1 ? 4 : 3)
    down(const __grid_constant__ ExpertWork work, const __grid_constant__ Plan plan, const Codebooks* books) {
  extern __shared__ uint4 shared[];
  const Task task(work, plan);
  const Matrix& matrix = task.expert.down;
  if (blockIdx.y >= work.jobs->count || task.first >= matrix.rows || task.on_cpu()) {
    await_inputs();
    if (blockIdx.y >= work.jobs->count || blockIdx.x > 0) return;
    collect_answer(work, task);
    note_time(work.times->cpu_answered);
    return;
  }
  const Tile tile = task.load(shared, matrix);
  const int mine = threadIdx.x / exact::kLanes;
  const uint8_t* row = mine < task.cut.tile_rows ? tile.data() + mine * matrix.row_bytes() : nullptr;
  await_inputs();

  const int row_count = N == 1 ? 1 : task.job.use.row_count;
  for (int done = 0; done < row_count; done += plan.vectors_per_pass) {
    Vectors<N> x{.count = N == 1 ? 1 : min(plan.vectors_per_pass, row_count - done),
                 .columns = matrix.columns,
                 .shared = shared + plan.tile_pieces};
    for (int v = 0; v < N; ++v) {
      x.values[v] =
          work.inner + task.output_index(work.post, min(done + v, row_count - 1)) * work.inner_width();
    }
    if (done > 0) __syncthreads();
    if (!is_float(matrix.format)) x.quantize();
    await_copies();
    __syncthreads();

    float sums[N];
    dot_row(matrix.format, row, x, exact::kLanes, *books, sums);
    if (row == nullptr || threadIdx.x % exact::kLanes != 0) continue;
#pragma unroll
    for (int v = 0; v < N; ++v) {
      if (v < x.count)
        work.outputs[task.output_index(work.post, done + v) * matrix.rows + task.first + mine] = sums[v];
    }
  }
  task.keep(tile, matrix);
  task.note_done(work.times->down);
}

// Gathers what a launch needs from the routed experts and the shared one.
class Planner {
 public:
  explicit Planner(const Queue& queue) : queue_(queue) {}

  // A tile has the same rows of both matrices. `second` may be empty.
  Cut cut(const Matrix& first, const Matrix& second) {
    if (first.empty()) return {};
    const int rows =
        tile_rows(queue_, first.row_bytes() + second.row_bytes(), kMostTileRows / (second.empty() ? 1 : 2));
    tiles_ = std::max(tiles_, first.rows / rows);
    tile_bytes_ = std::max(tile_bytes_, tile_bytes(first, rows) + tile_bytes(second, rows));
    vector_bytes_ = std::max({vector_bytes_, vector_bytes(first), vector_bytes(second)});
    return {rows, static_cast<int>(tile_bytes(first, rows) / 16)};
  }

  template <class Kernel>
  void run(Kernel kernel, const ExpertWork& work, int rows, Cut routed, Cut shared) const {
    const int shared_jobs = work.shared.gate.empty() ? 0 : 1;
    const int most_jobs = rows * (work.post.places - shared_jobs) + shared_jobs;
    const Plan plan{routed, shared, static_cast<int>(tile_bytes_ / 16),
                    vectors_per_pass(tile_bytes_, vector_bytes_, rows)};
    launch(queue_, kernel,
           {dim3(tiles_, most_jobs), kTileThreads, tile_bytes_ + plan.vectors_per_pass * vector_bytes_}, work,
           plan, queue_.codebooks);
  }

 private:
  const Queue& queue_;
  int tiles_ = 0;
  size_t tile_bytes_ = 0;
  size_t vector_bytes_ = 0;
};

}  // namespace

void run_experts(const Queue& queue, const ExpertWork& work, int rows) {
  const Expert& routed = work.routed.shapes;
  Planner first(queue);
  first.run(rows == 1 ? gate_and_up<1> : gate_and_up<kVectorsAtOnce>, work, rows,
            first.cut(routed.gate, routed.up), first.cut(work.shared.gate, work.shared.up));
  Planner second(queue);
  second.run(rows == 1 ? down<1> : down<kVectorsAtOnce>, work, rows, second.cut(routed.down, {}),
             second.cut(work.shared.down, {}));
}

}  // namespace strata::cuda
