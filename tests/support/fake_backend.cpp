#include "tests/support/fake_backend.h"

#include <cstring>

#include "engine/base/error.h"

namespace strata::test {
namespace {

uint64_t hash_on(uint64_t hash, Token token) { return sampling::scramble(hash + token + 1); }

}  // namespace

void FakeBackend::expect_chunk(std::span<const Token> text, int from) {
  hints.push_back(fmt::format("{}+{}", from, std::ssize(text) - from));
}

void FakeBackend::step(const char* kind, std::span<const Row> rows) {
  const auto action = during.find(steps.size());
  steps.push_back(fmt::format("{} {}+{}", kind, rows.front().position(), rows.size()));
  check_past(rows.front().text.first(rows.front().position()));
  for (const Row& row : rows) {
    const int position = row.position();
    state_ = history_[position] = hash_on(position == 0 ? 0 : history_[position - 1], row.token());
    length_ = position + 1;
    if (row.readout != nullptr) choose(row);
  }
  if (action != during.end()) action->second();
}

void FakeBackend::check_past(std::span<const Token> past) const {
  if (past.empty()) return;
  if (std::ssize(past) != length_) throw DeviceFault("position {} does not follow {}", past.size(), length_);
  uint64_t hash = 0;
  for (size_t position = 0; position < past.size(); ++position) {
    hash = hash_on(hash, past[position]);
    if (history_[position] != hash) throw DeviceFault("the history at {} is another text's", position);
  }
  if (sizes.state_bytes > 0 && state_ != hash) throw DeviceFault("the state is another text's");
}

void FakeBackend::choose(const Row& row) {
  const Sampler& sampler = samplers.emplace_back(row.readout->sampler);
  last_adjustments.assign(row.readout->adjustments.begin(), row.readout->adjustments.end());
  const Token next = sampler.given != kNoToken ? sampler.given : row.token() + 1;
  row.readout->choice.chosen = {row.token() == poison ? kNoToken : next, -static_cast<float>(row.position())};
}

bool FakeBackend::save_state(int /*sequence*/, std::span<uint8_t> bytes) {
  ++copies.states_saved;
  std::memcpy(bytes.data(), &state_, sizeof state_);
  return finite;
}

bool FakeBackend::save_history(int /*sequence*/, int from, int to, std::span<uint8_t> bytes) {
  copies.tokens_saved += to - from;
  std::memcpy(bytes.data(), &history_[from], (to - from) * sizeof(uint64_t));
  return finite;
}

void FakeBackend::load_history(int /*sequence*/, int from, int to, std::span<const uint8_t> bytes) {
  if (bytes.size() != history_bytes(from, to)) throw DeviceFault("that is not the run that was saved");
  copies.tokens_loaded += to - from;
  std::memcpy(&history_[from], bytes.data(), (to - from) * sizeof(uint64_t));
}

void FakeBackend::resume(int /*sequence*/, int length, std::span<const uint8_t> state) {
  length_ = length;
  if (state.empty()) return;
  ++copies.states_loaded;
  std::memcpy(&state_, state.data(), sizeof state_);
}

}  // namespace strata::test
