#include <cuda/atomic>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/routing.h"

namespace strata::cuda {
namespace {

constexpr int kThreads = kMaxWindow * kWarp;  // a warp for each row, and a lane for each of its choices
static_assert(kMostExpertsUsed <= kWarp);

extern __shared__ uint64_t all_candidates[];

// Calls `visit` in every lane with the rank of each 32nd score, or with 0 past the last. The loads come in
// batches, which a loop of unknown length would not be unrolled into.
template <class Visit>
__device__ __forceinline__ void each_rank(const float* scores, int count, Visit visit) {
  constexpr int kBatch = 16;
#pragma unroll 1
  for (int first = 0; first < count; first += kBatch * kWarp) {
    const auto index = [&](int i) { return first + i * kWarp + static_cast<int>(threadIdx.x % kWarp); };
    float batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = index(i) < count ? scores[index(i)] : 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) visit(index(i) < count ? sampling::rank(batch[i], index(i)) : 0);
  }
}

__device__ __forceinline__ int count_better(const uint64_t* ranks, int count, uint64_t mine) {
  int better = 0;
#pragma unroll 4
  for (int i = 0; i < count; ++i) better += ranks[i] > mine ? 1 : 0;
  return better;
}

// A warp routes one row. Lane k gets the rank of its k-th choice, if it has so many.
__device__ __forceinline__ uint64_t choose_experts(const Router& router, size_t row) {
  __shared__ __align__(16) uint64_t by_warp[kMaxWindow][kWarp];
  if (router.scores == nullptr) return sampling::rank(0, 0);
  const float* scores = router.scores + row * router.experts;
  const int lane = threadIdx.x % kWarp;
  uint64_t* by_lane = by_warp[threadIdx.x / kWarp];

  // The k-th best of the lanes' favourites is no better than the k-th best expert.
  uint64_t favourite = 0;
  each_rank(scores, router.experts, [&](uint64_t rank) { favourite = max(favourite, rank); });
  by_lane[lane] = favourite;
  __syncwarp();
  const bool is_kth = count_better(by_lane, kWarp, favourite) == router.used - 1;
  const uint64_t bound = by_lane[__ffs(__ballot_sync(kWholeWarp, is_kth)) - 1];

  uint64_t* candidates = all_candidates + threadIdx.x / kWarp * router.most_candidates();
  int count = 0;
  each_rank(scores, router.experts, [&](uint64_t rank) {
    const unsigned good = __ballot_sync(kWholeWarp, rank >= bound);
    if (rank >= bound) candidates[count + __popc(good & ((1U << lane) - 1))] = rank;
    count += __popc(good);
  });
  __syncwarp();
  for (int i = lane; i < count; i += kWarp) {
    const int place = count_better(candidates, count, candidates[i]);
    if (place < router.used) by_lane[place] = candidates[i];
  }
  __syncwarp();
  return by_lane[lane];
}

__device__ __forceinline__ float shared_score(const Router& router, size_t row) {
  return router.shared_scores != nullptr ? router.shared_scores[row] : 0;
}

__device__ __forceinline__ void write_weights(const Router& router, size_t row, uint64_t chosen,
                                              float shared) {
  const int lane = threadIdx.x % kWarp;
  const float score = sampling::value_of(chosen);
  const float best = __shfl_sync(kWholeWarp, score, 0);
  const float mass = lane < router.used ? exact::exp(score - best) : 0;
  const float total = reduce_lanes<Sum>(mass);
  float* weights = router.weights + row * router.places();
  if (lane < router.used) weights[lane] = mass / total;
  if (lane == 0 && router.shared_scores != nullptr) weights[router.used] = sigmoid(shared);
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

// The threads of a block for which something holds.
class Tally {
 public:
  __device__ Tally(unsigned* by_warp, bool holds) : by_warp_(by_warp) {
    const unsigned mask = __ballot_sync(kWholeWarp, holds);
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = mask;
  }

  // After a barrier: how many come before `thread`.
  __device__ int before(int thread) const {
    int count = 0;
    for (int first = 0; first < thread; first += kWarp) {
      count += __popc(by_warp_[first / kWarp] << max(0, first + kWarp - thread));
    }
    return count;
  }

 private:
  const unsigned* by_warp_;
};

__device__ void post_request(const Dispatch& dispatch, int rows, int use_count, uint32_t request) {
  const Post& post = dispatch.post;
#pragma unroll 4
  for (int i = 4 * threadIdx.x; i < rows * dispatch.width; i += 4 * kThreads) {
    store_4(post.inputs + i, load_4(dispatch.input + i));
  }
  if (threadIdx.x == 0) {
    post.mailbox->layer = dispatch.layer;
    post.mailbox->use_count = use_count;
  }
  __syncthreads();  // So the release below covers every thread's writes.
  if (threadIdx.x > 0) return;
  dispatch.jobs->request = request;
  ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_system>(post.mailbox->asked)
      .store(request, ::cuda::memory_order_release);
}

__global__ void __launch_bounds__(kThreads) route_and_dispatch(Router router, int rows, Dispatch dispatch) {
  // After the candidates, a word for each expert: byte r is its place among row r's choices, plus one.
  uint64_t* places = all_candidates + kMaxWindow * router.most_candidates();
  for (int expert = threadIdx.x; expert < router.experts; expert += kThreads) {
    places[expert] = 0;
    prefetch(dispatch.resident + expert);
  }

  __shared__ unsigned hit_masks[kMaxWindow];
  __shared__ unsigned miss_masks[kMaxWindow];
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
  const bool chooses = my_row < rows && my_place < router.used;
  int expert = 0;
  const uint8_t* slot = nullptr;
  if (my_row < rows) {
    const float shared = shared_score(router, my_row);
    const uint64_t chosen = choose_experts(router, my_row);
    if (chooses) {
      expert = sampling::index_of(chosen);
      // A swap may enter its expert at any moment. Only the reading of the choice that speaks decides
      // anything.
      slot = *static_cast<const uint8_t* const volatile*>(dispatch.resident + expert);
      reinterpret_cast<uint8_t*>(places + expert)[my_row] = my_place + 1;
    }
    write_weights(router, my_row, chosen, shared);
  }
  __syncthreads();

  // The first choice of each expert speaks for all the rows that want it.
  const int choices = rows * kWarp;
  int first = 0;
  uint64_t its_rows = 0;
  uint64_t its_places = 0;
  int row_count = 0;
  const uint64_t by_row = places[expert];
#pragma unroll
  for (int row = kMaxWindow - 1; row >= 0; --row) {
    const int place = static_cast<int>(by_row >> 8 * row & 255) - 1;
    if (place < 0) continue;
    first = row * kWarp + place;
    its_rows = its_rows << 8 | row;
    its_places = its_places << 8 | place;
    ++row_count;
  }
  const bool speaks = chooses && first == choice;
  const Tally hits(hit_masks, speaks && slot != nullptr);
  const Tally misses(miss_masks, speaks && slot == nullptr);
  __syncthreads();

  // Jobs start in the order of the list, so the slow fetches lead it and the waits for the CPU end it.
  const int miss_count = misses.before(choices);
  const int fetches =
      ((by_layer != 0 ? min(share, kWholeShare - 1) : carry) + miss_count * share) / kWholeShare;
  const int hit_count = hits.before(choices);
  if (chooses) {
    const int miss = misses.before(first);
    const bool fetched = slot == nullptr && miss < fetches;
    const bool lands = speaks && fetched && miss < spares_left;
    using Source = ExpertSource;
    dispatch.outcomes[my_row * router.used + my_place] = {
        static_cast<uint16_t>(expert),
        slot != nullptr ? Source::resident
        : fetched       ? Source::fetched
                        : Source::cpu,
        static_cast<int8_t>(lands ? spares_taken + miss : -1)};
    if (speaks) {
      ExpertJob job{
          .use = {expert, row_count},
          .source = fetched ? dispatch.pinned + static_cast<size_t>(expert) * dispatch.expert_bytes : slot,
          .landing = lands ? dispatch.spares->slots[spares_taken + miss] : nullptr,
          .fetched = fetched};
      memcpy(job.use.rows, &its_rows, sizeof its_rows);
      memcpy(job.use.places, &its_places, sizeof its_places);
      list.jobs[slot != nullptr ? fetches + hits.before(choice) : fetched ? miss : hit_count + miss] = job;
      if (job.source == nullptr) dispatch.post.mailbox->uses[miss - fetches] = job.use;
    }
  }
  if (threadIdx.x == kThreads - 1) {
    list.count = hit_count + miss_count;
    list.carry = (carry + miss_count * share) % kWholeShare;
    dispatch.spares->taken = spares_taken + min(fetches, spares_left);
    const uint64_t now = clock_ns();
    *dispatch.times = {now, {now, now}, {now, now}, now};
  }
  if (miss_count > fetches) post_request(dispatch, rows, miss_count - fetches, request);
}

__global__ void apply_edits(const uint8_t** table, const TableEdit* edits, const int* count) {
  await_inputs();
  for (int i = threadIdx.x; i < *count; i += blockDim.x) table[edits[i].index] = edits[i].slot;
}

}  // namespace

void route_chunk(const Queue& queue, const Router& router, int rows, int* chosen) {
  launch(queue, route_rows, {dim3(ceil_div(rows, kMaxWindow)), kThreads, router.shared_bytes()}, router, rows,
         chosen);
}

void route_window(const Queue& queue, const Router& router, int rows, const Dispatch& dispatch) {
  launch(queue, route_and_dispatch, {dim3(1), kThreads, router.shared_bytes()}, router, rows, dispatch);
}

void edit_table(const Queue& queue, const uint8_t** table, const TableEdit* edits, const int* count) {
  launch(queue, apply_edits, {dim3(1), 1024}, table, edits, count);
}

}  // namespace strata::cuda
