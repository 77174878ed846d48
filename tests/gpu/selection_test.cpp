// The kernels that choose: experts, the indexer's blocks, and tokens. All at the real models' sizes.
#include <cmath>
#include <numeric>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/sampler.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/routing.h"
#include "kernels/cuda/sampler.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

std::vector<int> best_first(std::span<const float> scores, int count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](int i) { return scores[i]; });
  order.resize(count);
  return order;
}

std::vector<cuda::Half> to_halves(const std::vector<float>& values) {
  std::vector<cuda::Half> halves(values.size());
  std::ranges::transform(values, halves.begin(), cpu::float_to_half);
  return halves;
}

// So coarse that scores tie, and that their sums are exact in any order.
std::vector<float> coarse(std::vector<float> values) {
  for (float& value : values) value = std::round(value * 2) / 2;
  return values;
}

using GpuSelection = GpuTest;

TEST_F(GpuSelection, RouterTakesTheBestExpertsAndBreaksTiesDownwards) {
  constexpr size_t kRows = 50;
  for (const auto& [experts, used] : {std::pair<size_t, size_t>{512, 10}, {40, 32}, {3, 3}}) {
    const std::vector<float> scores = coarse(Random(1).floats(kRows * experts, 2));
    const cuda::Router router{.experts = static_cast<int>(experts),
                              .used = static_cast<int>(used),
                              .scores = share(scores),
                              .weights = zeros<float>(kRows * used)};
    int* chosen = zeros<int>(kRows * used);
    cuda::route_chunk(launch(), router, kRows, chosen);
    finish();
    for (size_t row = 0; row < kRows; ++row) {
      const auto own = std::span(scores).subspan(row * experts, experts);
      const std::vector<int> expected = best_first(own, router.used);
      ASSERT_EQ(std::vector(chosen + row * used, chosen + (row + 1) * used), expected);
      double total = 0;
      for (const int expert : expected) total += std::exp(own[expert]);
      for (size_t k = 0; k < used; ++k)
        EXPECT_NEAR(router.weights[row * used + k], std::exp(own[expected[k]]) / total, 1e-6);
    }
  }
}

TEST_F(GpuSelection, AttentionInALongContextSeesTheIndexersBlocksAndItsTail) {
  constexpr int kContext = 9000;
  constexpr int kBlock = 4;
  constexpr int kRows = 5;
  constexpr size_t kSize = 256;
  constexpr size_t kIndexerSize = 128;
  const IndexerShape indexer{4, kIndexerSize, 2048};
  const AttentionShape shape{.heads = 24, .kv_heads = 2, .head_size = kSize, .score_scale = 1.0F / 16};
  Random random(2);
  const std::vector<float> probes = coarse(random.floats(kIndexerSize * kRows * indexer.heads));
  const std::vector<float> block_keys = coarse(random.floats(kIndexerSize * kContext / kBlock));
  const std::vector<float> queries = coarse(random.floats(kSize * kRows * shape.heads, 2));
  const std::vector<float> keys = coarse(random.floats(kSize * kContext * shape.kv_heads));
  const std::vector<float> values = coarse(random.floats(keys.size()));

  const cuda::Rows rows = rows_from(kContext - kRows, kRows);
  const int most = indexer.budget_tokens / kBlock;
  const cuda::ChosenBlocks chosen{zeros<int>(size_t{kRows} * most), most, kBlock};
  const cuda::IndexerInputs blocks_input{share(to_halves(probes)), share(to_halves(block_keys)),
                                         kContext / kBlock};
  cuda::choose_window_blocks(launch(), indexer, rows, blocks_input, zeros<float>(kRows * kContext / kBlock),
                             chosen);
  int* streamed = zeros<int>(static_cast<size_t>(kRows) * most);
  cuda::choose_chunk_blocks(launch(), indexer, rows, blocks_input, {streamed, most, kBlock});
  const cuda::AttentionInputs inputs{share(to_halves(queries)),  nullptr,  {share(to_halves(keys))},
                                     {share(to_halves(values))}, kContext, chosen};
  auto* whole = zeros<float>(queries.size());
  auto* split = zeros<float>(queries.size());
  cuda::attend(launch(), shape, rows, inputs, nullptr, {whole});
  cuda::attend(launch(), shape, rows, inputs, zeros<float>(cuda::attention_scratch_floats(shape, kRows)),
               {split});
  finish();

  const auto dot = [](const float* a, const float* b, size_t size) {
    return std::inner_product(a, a + size, b, 0.0F);
  };
  for (size_t row = 0; row < kRows; ++row) {
    const int length = rows.info[row].position + 1;
    std::vector<float> scores(length / kBlock);
    for (size_t i = 0; i < scores.size() * indexer.heads; ++i) {
      const float* probe = &probes[(row * indexer.heads + i % indexer.heads) * kIndexerSize];
      scores[i / indexer.heads] +=
          std::max(0.0F, dot(probe, &block_keys[i / indexer.heads * kIndexerSize], kIndexerSize));
    }
    std::vector<int> blocks = best_first(scores, most);
    std::ranges::sort(blocks);
    ASSERT_EQ(std::vector(chosen.blocks + row * most, chosen.blocks + (row + 1) * most), blocks);
    ASSERT_EQ(std::vector(streamed + row * most, streamed + (row + 1) * most), blocks);

    for (size_t head = row * shape.heads; head < (row + 1) * shape.heads; ++head) {
      std::vector<double> sums(kSize);
      double total = 0;
      for (int position = 0; position < length; ++position) {
        if (position / kBlock < length / kBlock && !std::ranges::binary_search(blocks, position / kBlock))
          continue;
        const size_t at =
            (position * shape.kv_heads + head % shape.heads / (shape.heads / shape.kv_heads)) * kSize;
        const double weight = std::exp(dot(&queries[head * kSize], &keys[at], kSize) / std::sqrt(kSize));
        total += weight;
        for (size_t i = 0; i < kSize; ++i) sums[i] += weight * values[at + i];
      }
      // The weights are rounded to F16, and the values stay below 4.
      for (size_t i = 0; i < kSize; ++i) {
        ASSERT_NEAR(whole[head * kSize + i], sums[i] / total, 4 * 0x1p-11);
        ASSERT_NEAR(split[head * kSize + i], sums[i] / total, 4 * 0x1p-11);
      }
    }
  }
}

class GpuSampler : public GpuTest {
 protected:
  // Samples a window of equal rows, which differ in their positions and so in their random numbers.
  void expect_as_on_cpu(const std::vector<float>& logits, const Sampler& sampler,
                        const std::vector<Adjustment>& adjustments = {},
                        const std::vector<uint32_t>& allowed = {}) {
    const size_t vocabulary = logits.size();
    std::vector<float> window;
    for (int row = 0; row < kMaxWindow; ++row) window.insert(window.end(), logits.begin(), logits.end());
    const cuda::SampleRequest request{sampler, true, static_cast<int>(adjustments.size()), share(adjustments),
                                      allowed.empty() ? nullptr : share(allowed)};
    const cuda::DeviceMemory adjusted = cuda::allocate_device(window.size() * sizeof(float));
    const cuda::DeviceMemory candidates = cuda::allocate_device(window.size() * sizeof(uint64_t));
    auto* choices = zeros<Choice>(kMaxWindow);
    cuda::sample(launch(), rows_from(0, kMaxWindow), static_cast<int>(vocabulary), share(window),
                 share(std::vector(kMaxWindow, request)),
                 {reinterpret_cast<float*>(adjusted.get()), reinterpret_cast<uint64_t*>(candidates.get())},
                 choices);
    finish();

    cpu::TokenSampler chooser(static_cast<int>(vocabulary));
    for (int row = 0; row < kMaxWindow; ++row) {
      const Choice expected = chooser.choose(logits, sampler, row, adjustments, allowed);
      expect_same(choices[row].chosen, expected.chosen);
      for (int i = 0; i < kMaxTopLogprobs; ++i) expect_same(choices[row].top[i], expected.top[i]);
    }
  }

 private:
  static void expect_same(TokenLogprob found, TokenLogprob expected) {
    EXPECT_EQ(found.token, expected.token);
    EXPECT_NEAR(found.logprob, expected.logprob, 1e-4);  // A thread adds up 243 terms in F32.
  }
};

TEST_F(GpuSampler, ChoosesAsTheCpuDoes) {
  const Sampler samplers[] = {{},
                              {.top_logprobs = kMaxTopLogprobs, .given = 7},
                              {.temperature = 1, .seed = 1, .top_logprobs = 0},
                              {.temperature = 0.7F, .top_k = 20, .top_p = 0.8F, .seed = 2, .top_logprobs = 3},
                              {.temperature = 2, .top_k = 3000, .seed = 3},
                              {.temperature = 1.5F, .top_p = 0.9F, .seed = 4},
                              {.temperature = 1, .min_p = 0.05F, .seed = 5}};
  for (const size_t vocabulary : {300, 248320}) {
    const std::vector<float> logits = Random(3).floats(vocabulary, 3);
    for (const Sampler& sampler : samplers) {
      SCOPED_TRACE(&sampler - samplers);
      expect_as_on_cpu(logits, sampler);
      expect_as_on_cpu(coarse(logits), sampler);
    }
  }
}

TEST_F(GpuSampler, HonoursAdjustmentsAndMasks) {
  const std::vector<float> logits = Random(4).floats(4096, 3);
  const std::vector<int> best = best_first(logits, 3);
  const std::vector<Adjustment> adjustments = {{best[0], 3, 0}, {best[1], 1, -9}, {11, 1, 9}};
  for (const Sampler& sampler :
       {Sampler{.top_logprobs = 2}, Sampler{.temperature = 1, .top_k = 40, .seed = 6}}) {
    expect_as_on_cpu(logits, sampler, adjustments);
    expect_as_on_cpu(logits, sampler, adjustments, std::vector<uint32_t>(logits.size() / 32, 0x00010800));
    expect_as_on_cpu(logits, sampler, {}, std::vector<uint32_t>(logits.size() / 32, 0));
  }
}

TEST_F(GpuSampler, ChoosesNothingFromLogitsThatAreNotFinite) {
  for (const float spoiled : {NAN, INFINITY, -INFINITY}) {
    std::vector<float> logits = Random(5).floats(2000);
    logits[1234] = spoiled;
    expect_as_on_cpu(logits, {.temperature = 1});
  }
}

}  // namespace
}  // namespace strata::test
