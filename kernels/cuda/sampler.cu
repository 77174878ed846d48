// sample_rows has a block for each row, and each of its threads owns every 1,024th token. A first kernel
// finds the maximum of each thread's tokens, which settles a greedy choice. For a sampled one, the threads
// whose maxima are high enough gather candidates, and top-k, top-p and min-p look at those alone.
#include "kernels/cuda/sampler.h"
#include "kernels/cuda/select.cuh"

namespace strata::cuda {
namespace {

using namespace sampling;

constexpr int kThreads = 1024;

struct Logits {
  const float* values;
  int count;

  // Calls `visit(logit, token)` for this thread's share. The loads come in batches, to hide their latency.
  template <class Visit>
  __device__ void each(Visit visit) const {
    // With 1, a row with top-p and log-probabilities takes 0.05 ms longer on an H100.
    constexpr int kBatch = 16;
    for (int first = threadIdx.x; first < count; first += kBatch * kThreads) {
      float batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = values[min(first + i * kThreads, count - 1)];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kThreads < count) visit(batch[i], first + i * kThreads);
      }
    }
  }
};

// A block finds the maxima for 32 threads of sample_rows. A logit that is not finite counts as +infinity.
__global__ void __launch_bounds__(kThreads)
    find_thread_maxima(int vocabulary, const float* logits, uint64_t* maxima) {
  __shared__ uint64_t by_warp[kWarp][kWarp + 1];
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int first_thread = blockIdx.x * kWarp;
  const size_t start = static_cast<size_t>(blockIdx.y) * vocabulary;
  await_inputs();
  uint64_t best = 0;
#pragma unroll 8
  for (int token = warp * kThreads + first_thread + lane; token < vocabulary; token += kWarp * kThreads) {
    const float logit = logits[start + token];
    best = max(best, rank(isfinite(logit) ? logit : INFINITY, token));
  }
  by_warp[warp][lane] = best;
  __syncthreads();
  best = reduce_lanes<Max>(by_warp[lane][warp]);
  if (lane == 0 && first_thread + warp < vocabulary) maxima[start + first_thread + warp] = best;
}

// The maximum of a thread that owns no token.
__device__ uint64_t empty_maximum() { return rank(-INFINITY, threadIdx.x); }

__device__ uint64_t thread_maximum(Logits logits) {
  uint64_t best = empty_maximum();
  logits.each([&](float logit, int token) { best = max(best, rank(logit, token)); });
  return best;
}

struct Maxima {
  uint64_t thread_best;
  uint64_t best;

  __device__ explicit Maxima(uint64_t maximum) : thread_best(maximum), best(reduce_block<Max>(maximum)) {}
};

struct Candidates {
  uint64_t* ranks;  // in no particular order
  int count;

  __device__ uint64_t operator()(int i) const { return ranks[i]; }
};

// Collects the tokens with a logit of at least `least`. With a `top_k`, it leaves out many that cannot be
// among the best k.
__device__ Candidates gather(Logits logits, const Maxima& found, int top_k, float least, uint64_t* ranks) {
  __shared__ int count;
  if (top_k > 0 && top_k <= kThreads) {
    // The k-th largest of the threads' maxima is a lower bound on the k-th largest logit.
    const uint64_t bound = radix_select(
        kThreads, [&](int) { return found.thread_best; }, top_k);
    least = fmaxf(least, value_of(~reduce_block<Max>(found.thread_best >= bound ? ~found.thread_best : 0)));
  }
  __syncthreads();
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  if (value_of(found.thread_best) >= least) {
    logits.each([&](float logit, int token) {
      if (logit >= least) ranks[atomicAdd(&count, 1)] = rank(logit, token);
    });
  }
  __syncthreads();
  return {ranks, count};
}

__device__ uint64_t top_k_bound(Candidates candidates, int top_k) {
  return top_k > 0 && top_k < candidates.count ? radix_select(candidates.count, candidates, top_k) : 0;
}

__device__ float log_sum_exp(Logits logits, float best) {
  float sum = 0;
  logits.each([&](float logit, int) { sum += __expf(logit - best); });
  return best + logf(reduce_block<Sum>(sum));
}

__device__ void report_top_logprobs(Logits logits, const Maxima& found, int wanted, float normaliser,
                                    uint64_t* scratch, Choice& choice) {
  __shared__ uint64_t kept[kMaxTopLogprobs];
  __shared__ int kept_count;
  if (threadIdx.x == 0) kept_count = 0;
  const Candidates candidates = gather(logits, found, wanted, -INFINITY, scratch);
  const uint64_t bound = top_k_bound(candidates, wanted);
  for (int i = threadIdx.x; i < candidates.count; i += kThreads) {
    if (candidates(i) >= bound) kept[atomicAdd(&kept_count, 1)] = candidates(i);
  }
  __syncthreads();
  if (threadIdx.x >= kept_count) return;
  const uint64_t mine = kept[threadIdx.x];
  int place = 0;
  for (int i = 0; i < kept_count; ++i) place += kept[i] > mine ? 1 : 0;
  choice.top[place] = {index_of(mine), value_of(mine) - normaliser};
}

// The mask is in host memory, where each read waits for PCIe. So a warp reads 32 of its words at once.
__device__ void copy_allowed(Logits logits, const uint32_t* mask, float* to) {
  const int lane = threadIdx.x % kWarp;
  const int words = ceil_div(logits.count, kWarp);
  for (int first = threadIdx.x - lane; first < words; first += kThreads) {
    const uint32_t word = mask != nullptr && first + lane < words ? mask[first + lane] : ~0U;
    float batch[kWarp];
#pragma unroll
    for (int i = 0; i < kWarp; ++i)
      batch[i] = logits.values[min((first + i) * kWarp + lane, logits.count - 1)];
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      const bool allowed = (__shfl_sync(~0U, word, i) >> lane & 1) != 0;
      if (const int token = (first + i) * kWarp + lane; token < logits.count)
        to[token] = allowed ? batch[i] : -INFINITY;
    }
  }
}

__device__ Logits adjust(Logits logits, const SampleRequest& request, float* adjusted) {
  copy_allowed(logits, request.allowed, adjusted);
  __syncthreads();
  for (int i = threadIdx.x; i < request.adjustment_count; i += kThreads) {
    const Adjustment adjustment = request.adjustments[i];
    adjusted[adjustment.token] = adjustment.apply(adjusted[adjustment.token]);
  }
  __syncthreads();
  return {adjusted, logits.count};
}

__device__ Token choose(Logits logits, const Maxima& found, const Sampler& sampler, int position,
                        uint64_t* scratch) {
  const float best = value_of(found.best);
  if (best == -INFINITY) return kNoToken;
  if (sampler.temperature == 0) return index_of(found.best);

  // e^-28 is below 2^-40, so tokens further down have no mass.
  const Candidates candidates =
      gather(logits, found, sampler.top_k, best - 28 * sampler.temperature, scratch);
  uint64_t bound = top_k_bound(candidates, sampler.top_k);
  const auto mass_of = [&](uint64_t rank) {
    return rank >= bound ? mass(value_of(rank), best, sampler.temperature) : 0;
  };
  if (sampler.top_p < 1) {
    uint64_t total = 0;
    for (int i = threadIdx.x; i < candidates.count; i += kThreads) total += mass_of(candidates(i));
    const uint64_t wanted = nucleus_mass(reduce_block<Sum>(total), sampler.top_p);
    bound = max(bound, radix_select(candidates.count, candidates, mass_of, wanted));
  }

  uint64_t winner = 0;
  for (int i = threadIdx.x; i < candidates.count; i += kThreads) {
    const Token token = index_of(candidates(i));
    if (const uint64_t weight = mass_of(candidates(i)); weight >= least_mass(sampler.min_p)) {
      winner = max(winner, rank(race_score(weight, sampler.seed, position, token), token));
    }
  }
  return index_of(reduce_block<Max>(winner));
}

__global__ void __launch_bounds__(kThreads)
    sample_rows(Rows rows, int vocabulary, const float* all_logits, const SampleRequest* requests,
                SamplerScratch scratch, Choice* choices) {
  await_inputs();
  const SampleRequest request = requests[blockIdx.x];
  if (!request.wanted) return;
  const Sampler& sampler = request.sampler;
  const size_t start = static_cast<size_t>(blockIdx.x) * vocabulary;
  const Logits raw{all_logits + start, vocabulary};
  Choice& choice = choices[blockIdx.x];
  if (threadIdx.x < kMaxTopLogprobs) choice.top[threadIdx.x] = {};

  Maxima found(threadIdx.x < vocabulary ? scratch.candidates[start + threadIdx.x] : empty_maximum());
  Token token = kNoToken;
  float normaliser = 0;
  if (value_of(found.best) < INFINITY) {
    if (sampler.top_logprobs >= 0) normaliser = log_sum_exp(raw, value_of(found.best));
    if (sampler.top_logprobs > 0) {
      report_top_logprobs(raw, found, sampler.top_logprobs, normaliser, scratch.candidates + start, choice);
    }
    token = sampler.given;
    if (token == kNoToken) {
      Logits logits = raw;
      if (request.allowed != nullptr || request.adjustment_count > 0) {
        logits = adjust(raw, request, scratch.adjusted + start);
        found = Maxima(thread_maximum(logits));
      }
      token = choose(logits, found, sampler, rows.info[blockIdx.x].position, scratch.candidates + start);
    }
  }
  __syncthreads();
  if (token == kNoToken && threadIdx.x < kMaxTopLogprobs) choice.top[threadIdx.x] = {};
  if (threadIdx.x == 0) {
    choice.chosen = {token,
                     token != kNoToken && sampler.top_logprobs >= 0 ? raw.values[token] - normaliser : 0};
  }
}

}  // namespace

void sample(const LaunchContext& context, Rows rows, int vocabulary, const float* logits,
            const SampleRequest* requests, const SamplerScratch& scratch, Choice* choices) {
  launch(context, find_thread_maxima, {dim3(kThreads / kWarp, rows.count), kThreads}, vocabulary, logits,
         scratch.candidates);
  launch(context, sample_rows, {dim3(rows.count), kThreads}, rows, vocabulary, logits, requests, scratch,
         choices);
}

}  // namespace strata::cuda
