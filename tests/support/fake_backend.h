// A back end without a model, for tests of what schedules its steps and copies its sequences.
//
// Unless a test gives it logits, the token after t is t + 1, and a token's log-probability is minus its row's
// position. Its history and its state are hashes of the text, so a step throws a DeviceFault unless exactly
// the right ones are in place. So does any other call that breaks the contract.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/row_checker.h"

namespace strata::test {

class FakeBackend final : public backend::Backend, public backend::SequenceCopier {
 public:
  struct Sizes {
    uint64_t state_bytes = 64;  // 0, or at least 8
    uint64_t token_bytes = 8;   // at least 8
    int chunk_tokens = 20;
    int sequences = 1;
    int vocabulary = 320;
    int context = 1 << 18;
    int room_tokens = INT32_MAX;  // for the sequences and a chunk that is asked for, together
    int layers = 1;
  };

  // In simulated seconds.
  struct Times {
    double window = 0.01;
    double further_row = 0.001;
    double draft = 0.001;
    double chunk = 1;
  };

  using Logits = std::function<void(std::span<const Token> text, std::span<float> logits)>;

  struct Copies {
    int states_saved = 0;
    int states_loaded = 0;
    int tokens_saved = 0;
    int tokens_loaded = 0;
  };

  FakeBackend() = default;
  explicit FakeBackend(const Sizes& given) : sizes(given) {}

  void decode(std::span<const backend::Row> window) override;
  void keep_drafts(int sequence, int count) override;
  [[nodiscard]] bool can_draft() const override { return draft_layer != nullptr; }
  void draft(std::span<const backend::Row> window) override;
  bool prefill_until(std::span<const backend::Row> chunk, const backend::Pause& pause) override;
  void abandon_chunk(int sequence) noexcept override { paused_.erase(sequence); }
  void expect_chunk(std::span<const Token> text, int from) override;
  [[nodiscard]] bool has_room(std::span<const int> lengths, std::optional<int> chunk_tokens) const override;
  [[nodiscard]] int held_tokens(int sequence) const override { return held_[sequence]; }
  void truncate(int sequence, int tokens) override;
  [[nodiscard]] bool experts_share_memory() const override { return true; }
  [[nodiscard]] int sequences() const override { return sizes.sequences; }
  [[nodiscard]] int context() const override { return sizes.context; }
  [[nodiscard]] int chunk_tokens() const override { return sizes.chunk_tokens; }
  [[nodiscard]] backend::BackendStatus status() const override {
    return {.expert_counts = {.hits = steps.size()}};
  }
  void set_placement(const backend::Placement& /*placement*/) override {}
  void set_prefill(std::optional<int> chunk_tokens, bool fused) override;
  [[nodiscard]] backend::SequenceCopier& copier() override { return *this; }

  [[nodiscard]] uint64_t state_bytes() const override { return sizes.state_bytes; }
  [[nodiscard]] uint64_t history_bytes(int from, int to) const override {
    return (to - from) * sizes.token_bytes;
  }
  bool save_state(int sequence, std::span<uint8_t> bytes) override;
  bool save_history(int sequence, int from, int to, std::span<uint8_t> bytes) override;
  void load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) override;
  void resume(int sequence, int length, std::span<const uint8_t> state) override;

  Sizes sizes;  // fixed from the first call on
  Times times;
  Logits model;
  Logits draft_layer;
  std::map<size_t, std::function<void()>> during;  // by the step's index
  std::function<void()> between_layers = [] {};
  Token poison = kNoToken;  // gives logits that are not finite
  bool finite = true;       // what a save finds

  std::vector<std::string> steps;  // "decode 8+2 5+1" is 2 rows from position 8, and 1 of another sequence
  std::vector<std::string> hints;  // "8+2" again
  std::vector<Sampler> samplers;
  std::vector<Adjustment> last_adjustments;
  Copies copies;
  int pauses = 0;
  int layer_drafts = 0;
  double now = 0;

 private:
  struct Sequence {
    std::vector<uint64_t> history;
    uint64_t state = 0;
    int length = 0;
    bool has_drafts = false;  // from the last step, which may still be kept
  };

  Sequence& at(int sequence);
  void check(const std::function<void(backend::RowChecker&)>& call);
  void hold(int sequence, int tokens);
  void end_drafts();
  void step(std::string kind, std::span<const backend::Row> rows);
  void check_past(const Sequence& sequence, std::span<const Token> past) const;
  void write(const backend::Row& row);
  void choose(const backend::Row& row, const Logits& source);

  std::map<int, Sequence> sequences_;
  struct Paused {
    int layer = 0;
    uint64_t state = 0;  // as the chunk found it
  };

  std::map<int, Paused> paused_;
  std::array<int, kMaxWindow> held_{};
  std::optional<int> asked_chunk_;
  std::optional<backend::RowChecker> checker_;
};

}  // namespace strata::test
