// A back end without a model, for tests of what schedules its steps and copies its sequence.
//
// The token after t is t + 1, and a token's log-probability is minus its row's
// position. Its history and its state are hashes of the text, so a step throws a DeviceFault unless exactly
// the right ones are in place.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "engine/backend/backend.h"

namespace strata::test {

class FakeBackend final : public Backend, public SequenceCopier {
 public:
  struct Sizes {
    uint64_t state_bytes = 64;  // 0, or at least 8
    uint64_t token_bytes = 8;   // at least 8
    int chunk_tokens = 20;
  };

  struct Copies {
    int states_saved = 0;
    int states_loaded = 0;
    int tokens_saved = 0;
    int tokens_loaded = 0;
  };

  void decode(std::span<const Row> window) override { step("decode", window); }
  void prefill(std::span<const Row> chunk) override { step("prefill", chunk); }
  void expect_chunk(std::span<const Token> text, int from) override;
  void keep_drafts(int /*sequence*/, int /*count*/) override {}
  [[nodiscard]] int sequences() const override { return 1; }
  [[nodiscard]] int context() const override { return 1 << 18; }
  [[nodiscard]] int chunk_tokens() const override { return sizes.chunk_tokens; }
  [[nodiscard]] BackendStatus status() const override { return {.expert_counts = {.hits = steps.size()}}; }
  void set_placement(const Placement& /*placement*/) override {}
  void set_prefill(std::optional<int> /*chunk_tokens*/, bool /*fused*/) override {}
  [[nodiscard]] SequenceCopier& copier() override { return *this; }

  [[nodiscard]] uint64_t state_bytes() const override { return sizes.state_bytes; }
  [[nodiscard]] uint64_t history_bytes(int from, int to) const override {
    return (to - from) * sizes.token_bytes;
  }
  bool save_state(int sequence, std::span<uint8_t> bytes) override;
  bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) override;
  void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) override;
  void resume(int sequence, int length, std::span<const uint8_t> state) override;

  Sizes sizes;
  std::map<size_t, std::function<void()>> during;  // by the step's index
  Token poison = kNoToken;                         // gives logits that are not finite
  bool finite = true;                              // what a save finds

  std::vector<std::string> steps;  // "decode 8+2" is 2 rows from position 8
  std::vector<std::string> hints;  // "8+2" again
  std::vector<Sampler> samplers;
  std::vector<Adjustment> last_adjustments;
  Copies copies;

 private:
  void step(const char* kind, std::span<const Row> rows);
  void check_past(std::span<const Token> past) const;
  void choose(const Row& row);

  std::vector<uint64_t> history_ = std::vector<uint64_t>(context());
  uint64_t state_ = 0;
  int length_ = 0;
};

}  // namespace strata::test
