// A back end whose steps take simulated time, which depends on the placement as a test says.
#pragma once

#include <functional>
#include <random>
#include <set>

#include "tests/support/fake_backend.h"

namespace strata::test {

class SimulatedBackend final : public backend::Backend {
 public:
  static constexpr int kVocabulary = 256;

  void decode(std::span<const backend::Row> window) override {
    const bool replayed = !seen_.insert(text_hash(window.back())).second;
    run(window, step_seconds * step_cost(placement) * (replayed ? replay_cost : 1));
    ++facts.step_times.steps;
  }

  bool prefill_until(std::span<const backend::Row> chunk, const backend::Pause& /*pause*/) override {
    run(chunk, 1.2 / 4096 * static_cast<double>(chunk.size()) * prompt_cost(placement));
    return true;
  }

  void keep_drafts(int /*sequence*/, int /*count*/) override {}
  [[nodiscard]] bool has_room(std::span<const int> /*lengths*/, std::optional<int> /*chunk*/) const override {
    return true;
  }
  [[nodiscard]] int held_tokens(int /*sequence*/) const override { return context_tokens; }
  void truncate(int /*sequence*/, int /*tokens*/) override {}
  [[nodiscard]] int sequences() const override { return 1; }
  [[nodiscard]] int context() const override { return context_tokens; }
  [[nodiscard]] int chunk_tokens() const override { return facts.prefill_chunk; }
  [[nodiscard]] backend::BackendStatus status() const override { return facts; }
  [[nodiscard]] std::vector<float> use_profile() const override { return {1.5, 0, 3}; }
  [[nodiscard]] backend::SequenceCopier& copier() override { return copier_; }

  void set_placement(const backend::Placement& next) override { placement = next; }
  void set_prefill(std::optional<int> tokens, bool /*fused*/) override {
    facts.prefill_chunk = tokens.value_or(4096);
  }

  // A large model on a GPU.
  backend::BackendStatus facts{.cards = {{}},
                               .most_pool_workers = 12,
                               .experts = 1000,
                               .resident_experts = 250,
                               .prefill_chunk = 4096,
                               .fused_prefill = {true, ""},
                               .prefetch_one = backend::Decision::from_setting(false)};
  int context_tokens = 65536;
  double step_seconds = 0.0075;
  std::function<double(const backend::Placement&)> step_cost = [](const backend::Placement&) { return 1; };
  std::function<double(const backend::Placement&)> prompt_cost = step_cost;
  double replay_cost = 1;  // of a step on a text that has been seen
  double jitter = 0;       // the spread of a slowdown that changes every half second
  double drift = 0;        // slowdown for each second that has passed
  std::function<bool(const backend::Placement&)> miscomputes = [](const backend::Placement&) {
    return false;
  };
  std::function<void()> before_step = [] {};

  backend::Placement placement;
  double now = 0;

 private:
  static uint64_t text_hash(const backend::Row& row) {
    uint64_t hash = row.readout != nullptr ? row.readout->sampler.seed : 0;
    for (const Token token : row.text.last(std::min<size_t>(row.text.size(), 8)))
      hash = hash * 1000003 + token;
    return hash + row.text.size();
  }

  void run(std::span<const backend::Row> rows, double seconds) {
    before_step();
    if (std::ssize(rows.back().text) > context_tokens) throw std::length_error("the context is full");
    if (now > slowdown_until_) {
      slowdown_ = std::exp(jitter * std::normal_distribution()(random_));
      slowdown_until_ = now + 0.5;
    }
    now += seconds * slowdown_ * (1 + drift * now);
    for (const backend::Row& row : rows) {
      if (row.readout == nullptr) continue;
      row.readout->choice.chosen = {static_cast<Token>(text_hash(row) % 251),
                                    miscomputes(placement) ? -2.0F : -1.0F};
    }
  }

  FakeBackend copier_;
  std::set<uint64_t> seen_;
  std::mt19937 random_{std::seed_seq::result_type{1}};  // NOLINT(cert-msc32-c,cert-msc51-cpp): tests repeat
  double slowdown_ = 1;
  double slowdown_until_ = 0;
};

}  // namespace strata::test
