#include <cuda/atomic>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/routing.h"

namespace strata::cuda {
namespace {

constexpr int kThreads = kMaxWindow * kWarp;  // a warp for each row, and a lane for each of its choices
static_assert(kMostExpertsUsed <= kWarp);

// A 64-bit word for each expert, and then a list of experts for each row.
extern __shared__ uint64_t by_expert[];

struct Scores {
  const float* products;
  const float* bias;

  __device__ float operator[](int expert) const {
    return products[expert] + (bias != nullptr ? bias[expert] : 0);
  }
};

// A lane takes every 32nd score, in batches that overlap the latency of the loads. With 1, a step of 35B
// takes 5% longer on an H200.
constexpr int kBatch = 16;

__device__ __forceinline__ void load_batch(float (&batch)[kBatch], Scores scores, int first, int count) {
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    batch[i] = first + i * kWarp < count ? scores[first + i * kWarp] : -INFINITY;
}

// A lower bound on the k-th best score: the k-th largest of the lanes' maxima.
__device__ __forceinline__ float lower_bound(Scores scores, int count, int k) {
  __shared__ __align__(16) float by_warp[kMaxWindow][kWarp];
  float best = -INFINITY;
#pragma unroll 1
  for (int first = threadIdx.x % kWarp; first < count; first += kBatch * kWarp) {
    float batch[kBatch];
    load_batch(batch, scores, first, count);
#pragma unroll
    for (const float score : batch) best = fmaxf(best, score);
  }
  float* maxima = by_warp[threadIdx.x / kWarp];
  maxima[threadIdx.x % kWarp] = best;
  __syncwarp();
  int better[4] = {};
#pragma unroll
  for (int i = 0; i < kWarp; ++i) better[i % 4] += maxima[i] > best ? 1 : 0;
  return reduce_lanes<Min>(better[0] + better[1] + better[2] + better[3] < k ? best : INFINITY);
}

// Lists the experts that reach the bound, or whose score is NaN, and returns their number.
__device__ __forceinline__ int list_candidates(Scores scores, int count, float bound, uint16_t* list) {
  const int lane = threadIdx.x % kWarp;
  int listed = 0;
#pragma unroll 1
  for (int first = lane; first - lane < count; first += kBatch * kWarp) {
    float batch[kBatch];
    load_batch(batch, scores, first, count);
    unsigned found = 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) found |= batch[i] < bound ? 0 : 1U << i;
    found &= (1U << min(kBatch, ceil_div(count - first, kWarp))) - 1;
    for (unsigned lanes; (lanes = __ballot_sync(kFullMask, found != 0)) != 0; found &= found - 1) {
      if (found != 0) list[listed + __popc(lanes & ((1U << lane) - 1))] = first + (__ffs(found) - 1) * kWarp;
      listed += __popc(lanes);
    }
  }
  __syncwarp();
  return listed;
}

// A warp finds the top `router.used` experts of one row. Lane k returns the rank of the k-th best, for k
// below that number.
__device__ __forceinline__ uint64_t choose_experts(const Router& router, size_t row) {
  __shared__ uint64_t by_warp[kMaxWindow][kWarp];
  const int lane = threadIdx.x % kWarp;
  if (router.scores == nullptr) return sampling::rank(0, lane);
  const Scores scores{router.scores + row * router.experts, router.bias};
  uint16_t* list =
      reinterpret_cast<uint16_t*>(by_expert + router.experts) + threadIdx.x / kWarp * router.experts;
  const int count =
      list_candidates(scores, router.experts, lower_bound(scores, router.experts, router.used), list);

  // There are few candidates unless scores tie, so they are sorted by counting.
  uint64_t* sorted = by_warp[threadIdx.x / kWarp];
  const auto rank_at = [&](int i) { return i < count ? sampling::rank(scores[list[i]], list[i]) : 0; };
#pragma unroll 1
  for (int first = 0; first < count; first += kWarp) {
    const uint64_t mine = rank_at(first + lane);
    int place = 0;
#pragma unroll 1
    for (int others = 0; others < count; others += kWarp) {
      const uint64_t other = others == first ? mine : rank_at(others + lane);
#pragma unroll 1
      for (int from = 0; from < min(kWarp, count - others); from += 8) {
#pragma unroll
        for (int i = 0; i < 8; ++i) place += __shfl_sync(kFullMask, other, from + i) > mine ? 1 : 0;
      }
    }
    if (place < router.used) sorted[place] = mine;
  }
  __syncwarp();
  return sorted[lane];
}

__device__ __forceinline__ float shared_score(const Router& router, size_t row) {
  return router.shared_scores != nullptr ? router.shared_scores[row] : INFINITY;
}

__device__ __forceinline__ void write_weights(const Router& router, size_t row, uint64_t chosen,
                                              float shared) {
  const int lane = threadIdx.x % kWarp;
  const float score = sampling::value_of(chosen);
  const float best = __shfl_sync(kFullMask, score, 0);
  const float mass = lane < router.used ? exact::exp(score - best) : 0;
  const float total = reduce_lanes<Sum>(mass);
  float* weights = router.weights + row * router.places();
  if (lane < router.used) {
    const float scale = router.scales != nullptr ? router.scales[sampling::index_of(chosen)] : 1;
    weights[lane] = router.scores != nullptr ? mass / total * scale : 1;
  }
  if (lane == 0 && router.has_shared) weights[router.used] = sigmoid(shared);
}

__global__ void route_rows(Router router, int rows, int* all_chosen) {
  await_inputs();
  const int lane = threadIdx.x % kWarp;
  const size_t row = blockIdx.x * kMaxWindow + threadIdx.x / kWarp;
  if (row >= rows) return;
  const uint64_t chosen = choose_experts(router, row);
  write_weights(router, row, chosen, shared_score(router, row));
  if (lane < router.used) all_chosen[row * router.used + lane] = sampling::index_of(chosen);
}

// A ballot across the block, with one mask for each warp in shared memory.
class BlockBallot {
 public:
  __device__ BlockBallot(unsigned* by_warp, bool predicate) : by_warp_(by_warp) {
    const unsigned mask = __ballot_sync(kFullMask, predicate);
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = mask;
  }

  // The number of threads below `thread` whose predicate holds. A barrier must follow the constructor first.
  __device__ int before(int thread) const {
    int count = 0;
#pragma unroll 1
    for (int first = 0; first < thread; first += kWarp) {
      count += __popc(by_warp_[first / kWarp] << max(0, first + kWarp - thread));
    }
    return count;
  }

 private:
  const unsigned* by_warp_;
};

__device__ void post_request(const Dispatch& dispatch, int rows, int use_count, uint32_t request) {
  const MailboxView& mail = dispatch.mail;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < rows * dispatch.width; i += 4 * kThreads) {
    store_4(mail.inputs + i, load_4(dispatch.input + i));
  }
  if (threadIdx.x == 0) {
    mail.mailbox->layer = dispatch.layer;
    mail.mailbox->use_count = use_count;
  }
  __syncthreads();  // With this barrier, thread 0's release store publishes every thread's writes.
  if (threadIdx.x > 0) return;
  dispatch.jobs->request = request;
  ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_system>(mail.mailbox->request)
      .store(request, ::cuda::memory_order_release);
}

__global__ void __launch_bounds__(kThreads) route_and_dispatch(Router router, int rows, Dispatch dispatch) {
  // Byte r of an expert's word is 1 plus its place among row r's choices, or 0 if that row did not choose it.
  uint64_t* places = by_expert;
  for (int expert = threadIdx.x; expert < router.experts; expert += kThreads) {
    places[expert] = 0;
    prefetch(dispatch.resident + expert);
    prefetch(dispatch.pinned + expert);
  }

  __shared__ unsigned hit_masks[kMaxWindow];
  __shared__ unsigned miss_masks[kMaxWindow];
  __shared__ unsigned unpinned_masks[kMaxWindow];
  JobList& list = *dispatch.jobs;
  const auto [share, by_layer] = *dispatch.link;
  const uint32_t carry = list.carry;
  const uint32_t request = list.request + 1;
  const int spares_taken = dispatch.spares->taken;
  const int spares_left = dispatch.spares->count - spares_taken;
  __syncthreads();
  await_inputs();

  const int choice = threadIdx.x;
  const int my_row = choice / kWarp;
  const int my_place = choice % kWarp;
  const bool has_choice = my_row < rows && my_place < router.used;
  int expert = 0;
  const uint8_t* slot = nullptr;
  const uint8_t* pinned = nullptr;
  const bool posts = *dispatch.stalled == 0;
  if (my_row < rows) {
    const float shared = shared_score(router, my_row);
    const uint64_t chosen = choose_experts(router, my_row);
    if (has_choice) {
      expert = sampling::index_of(chosen);
      // The copy stream may write this table entry at any moment, so two threads that chose the same expert
      // can read different values. Only the value that the expert's leader (below) reads decides where the
      // expert runs.
      slot = *static_cast<const uint8_t* const volatile*>(dispatch.resident + expert);
      pinned = dispatch.pinned[expert];
      reinterpret_cast<uint8_t*>(places + expert)[my_row] = my_place + 1;
    }
    write_weights(router, my_row, chosen, shared);
  }
  __syncthreads();

  // Of the threads that chose the same expert, the lowest is its leader, and writes one job for all their
  // rows.
  const int choices = rows * kWarp;
  const uint64_t by_row = places[expert];
  const auto place_in = [&](int row) { return static_cast<int>(by_row >> 8 * row & 255) - 1; };
  const int first_row = has_choice ? (__ffsll(by_row) - 1) / 8 : 0;
  const int first = first_row * kWarp + place_in(first_row);
  const auto write_use = [&](ExpertUse& use) {
    int count = 0;
#pragma unroll 1
    for (int row = first_row; row < rows; ++row) {
      if (place_in(row) < 0) continue;
      use.rows[count] = row;
      use.places[count++] = place_in(row);
    }
    use.expert = expert;
    use.row_count = count;
  };
  const bool is_leader = has_choice && first == choice;
  const BlockBallot hits(hit_masks, is_leader && slot != nullptr);
  const BlockBallot misses(miss_masks, is_leader && slot == nullptr && pinned != nullptr);
  const BlockBallot unpinned(unpinned_masks, is_leader && slot == nullptr && pinned == nullptr);
  __syncthreads();

  // Blocks are scheduled in the order of the job list. It starts with the fetches over PCIe, which are slow,
  // then has the resident experts, and ends with the jobs that wait for the CPU.
  const int pinned_count = misses.before(choices);
  const int miss_count = pinned_count + unpinned.before(choices);
  const int fetches =
      ((by_layer != 0 ? min(share, kWholeShare - 1) : carry) + pinned_count * share) / kWholeShare;
  const int hit_count = hits.before(choices);
  if (has_choice) {
    const int miss = pinned != nullptr ? misses.before(first) : pinned_count + unpinned.before(first);
    const bool fetched = slot == nullptr && miss < fetches;
    const bool admitted = is_leader && fetched && miss < spares_left;
    using Source = ExpertSource;
    dispatch.routed_choices[my_row * router.used + my_place] = {
        static_cast<uint16_t>(expert),
        slot != nullptr ? Source::resident
        : fetched       ? Source::fetched
                        : Source::cpu,
        static_cast<int8_t>(admitted ? spares_taken + miss : -1)};
    if (is_leader) {
      ExpertJob& job = list.jobs[slot != nullptr ? fetches + hits.before(choice)
                                 : fetched       ? miss
                                                 : hit_count + miss];
      write_use(job.use);
      job.source = fetched ? pinned : slot;
      job.fetched = fetched;
      job.arrived = 0;
      job.cache_slot = admitted ? dispatch.spares->slots[spares_taken + miss] : nullptr;
      if (posts && slot == nullptr && !fetched) write_use(dispatch.mail.mailbox->uses[miss - fetches]);
    }
  }
  if (threadIdx.x == kThreads - 1) {
    list.count = hit_count + miss_count;
    list.carry = (carry + pinned_count * share) % kWholeShare;
    dispatch.spares->taken = spares_taken + min(fetches, spares_left);
    const uint64_t now = clock_ns();
    *dispatch.times = {now, now, now, now};
  }
  if (posts && miss_count > fetches) post_request(dispatch, rows, miss_count - fetches, request);
}

__global__ void apply_edits(const uint8_t** table, const TableEdit* edits, const int* count) {
  await_inputs();
  for (int i = threadIdx.x; i < *count; i += blockDim.x) table[edits[i].index] = edits[i].slot;
}

}  // namespace

void route_chunk(const LaunchContext& context, const Router& router, int rows, int* chosen) {
  launch(context, route_rows, {dim3(ceil_div(rows, kMaxWindow)), kThreads, router.shared_bytes()}, router,
         rows, chosen);
}

void route_window(const LaunchContext& context, const Router& router, int rows, const Dispatch& dispatch) {
  launch(context, route_and_dispatch, {dim3(1), kThreads, router.shared_bytes()}, router, rows, dispatch);
}

void edit_table(const LaunchContext& context, const uint8_t** table, const TableEdit* edits,
                const int* count) {
  launch(context, apply_edits, {dim3(1), 1024}, table, edits, count);
}

}  // namespace strata::cuda
