#include "tests/support/fake_backend.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>

#include "engine/base/error.h"
#include "kernels/cpu/sampler.h"

namespace strata::test {
namespace {

uint64_t hash_on(uint64_t hash, Token token) { return sampling::scramble(hash + token + 1); }

}  // namespace

void FakeBackend::expect_chunk(std::span<const Token> text, int from) {
  hints.push_back(fmt::format("{}+{}", from, std::ssize(text) - from));
}

FakeBackend::Sequence& FakeBackend::at(int sequence) {
  if (sequence < 0 || sequence >= sizes.sequences) throw DeviceFault("there is no sequence {}", sequence);
  Sequence& found = sequences_[sequence];
  found.history.resize(sizes.context);
  return found;
}

// A scheduler would survive the checker's ordinary errors, and a test might not notice them.
void FakeBackend::check(const std::function<void(backend::RowChecker&)>& call) {
  if (!checker_) checker_.emplace(sizes.vocabulary, sizes.context, sizes.sequences);
  try {
    call(*checker_);
  } catch (const Error& error) {
    throw DeviceFault("{}", error.what());
  }
}

bool FakeBackend::has_room(std::span<const int> lengths, std::optional<int> chunk_tokens) const {
  return std::reduce(lengths.begin(), lengths.end(), chunk_tokens.value_or(0)) <= sizes.room_tokens;
}

void FakeBackend::hold(int sequence, int tokens) {
  held_[sequence] = std::max(held_[sequence], tokens);
  if (!has_room(held_, asked_chunk_)) throw DeviceFault("the sequences take more than there is");
}

void FakeBackend::truncate(int sequence, int tokens) {
  check([&](backend::RowChecker& checker) { checker.truncate(sequence, tokens); });
  Sequence& cut = at(sequence);
  std::fill(cut.history.begin() + tokens, cut.history.begin() + std::max(tokens, held_[sequence]), 0);
  if (tokens < cut.length) cut.state = 0;
  held_[sequence] = std::min(held_[sequence], tokens);
}

void FakeBackend::set_prefill(std::optional<int> chunk_tokens, bool /*fused*/) {
  asked_chunk_ = chunk_tokens;
  sizes.chunk_tokens = chunk_tokens.value_or(sizes.chunk_tokens);
  hold(0, 0);
}

void FakeBackend::end_drafts() {
  for (auto& [index, sequence] : sequences_) sequence.has_drafts = false;
}

void FakeBackend::decode(std::span<const backend::Row> window) {
  now += times.window + times.further_row * static_cast<double>(window.size() - 1);
  check([&](backend::RowChecker& checker) { checker.admit_window(window); });
  step("decode", window);
}

bool FakeBackend::prefill_until(std::span<const backend::Row> chunk, const backend::Pause& pause) {
  const int sequence = chunk.front().sequence;
  const auto paused = paused_.extract(sequence);
  check(
      [&](backend::RowChecker& checker) { checker.admit_chunk(chunk, sizes.chunk_tokens, !paused.empty()); });
  if (chunk.back().sequence != sequence) throw DeviceFault("a chunk has only one sequence's prompt");
  if (paused) at(sequence).state = paused.mapped().state;
  for (int layer = paused ? paused.mapped().layer : 0;;) {
    now += times.chunk / sizes.layers;
    if (++layer == sizes.layers) break;
    between_layers();
    if (!pause()) continue;
    paused_[sequence] = {layer, std::exchange(at(sequence).state, 0)};
    ++pauses;
    return false;
  }
  step("prefill", chunk);
  return true;
}

void FakeBackend::step(std::string kind, std::span<const backend::Row> rows) {
  end_drafts();
  std::set<int> seen;
  for (const backend::Row& row : rows) {
    Sequence& sequence = at(row.sequence);
    if (seen.insert(row.sequence).second) {
      kind += fmt::format(" {}+{}", row.position(),
                          std::ranges::count(rows, row.sequence, &backend::Row::sequence));
      if (row.position() > 0) check_past(sequence, row.text.first(row.position()));
    } else if ((&row - 1)->sequence != row.sequence || (&row - 1)->token() != row.text[row.position() - 1]) {
      throw DeviceFault("a row does not continue the one before it");
    }
    write(row);
    sequence.has_drafts = row.draft;
    if (!row.draft) {
      sequence.state = sequence.history[row.position()];
      sequence.length = row.position() + 1;
    }
    if (row.readout != nullptr) choose(row, model);
  }
  steps.push_back(std::move(kind));
  if (const auto action = during.find(steps.size() - 1); action != during.end()) action->second();
}

void FakeBackend::keep_drafts(int sequence, int count) {
  check([&](backend::RowChecker& checker) { checker.keep_drafts(sequence, count); });
  Sequence& kept = at(sequence);
  if (!std::exchange(kept.has_drafts, false))
    throw DeviceFault("drafts are kept once, straight after their step");
  kept.length += count;
  kept.state = kept.history[kept.length - 1];
}

void FakeBackend::draft(std::span<const backend::Row> window) {
  if (!can_draft()) throw DeviceFault("there is no draft layer");
  check([&](backend::RowChecker& checker) { checker.admit_draft_rows(window); });
  end_drafts();
  ++layer_drafts;
  now += times.draft;
  for (const backend::Row& row : window) {
    Sequence& sequence = at(row.sequence);
    check_past(sequence, row.text.first(sequence.length));
    if (row.readout == nullptr) throw DeviceFault("the draft layer needs a readout");
    hold(row.sequence, row.position() + 1);
    sequence.history[row.position()] = 0;
    choose(row, draft_layer);
  }
}

void FakeBackend::check_past(const Sequence& sequence, std::span<const Token> past) const {
  if (std::ssize(past) != sequence.length)
    throw DeviceFault("position {} does not follow {}", past.size(), sequence.length);
  uint64_t hash = 0;
  for (size_t position = 0; position < past.size(); ++position) {
    hash = hash_on(hash, past[position]);
    if (sequence.history[position] != hash)
      throw DeviceFault("the history at {} is another text's", position);
  }
  if (sizes.state_bytes > 0 && sequence.state != hash) throw DeviceFault("the state is another text's");
}

void FakeBackend::write(const backend::Row& row) {
  hold(row.sequence, row.position() + 1);
  std::vector<uint64_t>& history = at(row.sequence).history;
  history[row.position()] = hash_on(row.position() == 0 ? 0 : history[row.position() - 1], row.token());
}

void FakeBackend::choose(const backend::Row& row, const Logits& source) {
  backend::Readout& readout = *row.readout;
  const Sampler& sampler = samplers.emplace_back(readout.sampler);
  last_adjustments.assign(readout.adjustments.begin(), readout.adjustments.end());
  if (source) {
    std::vector<float> logits(sizes.vocabulary);
    source(row.text, logits);
    readout.choice = cpu::TokenSampler(sizes.vocabulary)
                         .choose(logits, sampler, row.position(), readout.adjustments, readout.allowed);
  } else {
    readout.choice.chosen = {sampler.given != kNoToken ? sampler.given : row.token() + 1,
                             -static_cast<float>(row.position())};
  }
  if (row.token() == poison) readout.choice.chosen.token = kNoToken;
}

bool FakeBackend::save_state(int sequence, std::span<uint8_t> bytes) {
  end_drafts();
  ++copies.states_saved;
  std::memcpy(bytes.data(), &at(sequence).state, sizeof(uint64_t));
  return finite;
}

bool FakeBackend::save_history(int sequence, int from, int to, std::span<uint8_t> bytes) {
  end_drafts();
  copies.tokens_saved += to - from;
  std::memcpy(bytes.data(), &at(sequence).history[from], (to - from) * sizeof(uint64_t));
  return finite;
}

void FakeBackend::load_history(int sequence, int from, int to, std::span<const uint8_t> bytes) {
  if (bytes.size() != history_bytes(from, to)) throw DeviceFault("that is not the run that was saved");
  end_drafts();
  hold(sequence, to);
  copies.tokens_loaded += to - from;
  std::memcpy(&at(sequence).history[from], bytes.data(), (to - from) * sizeof(uint64_t));
}

void FakeBackend::resume(int sequence, int length, std::span<const uint8_t> state) {
  end_drafts();
  at(sequence).length = length;
  check([&](backend::RowChecker& checker) { checker.set_length(sequence, length); });
  if (state.empty()) return;
  ++copies.states_loaded;
  std::memcpy(&at(sequence).state, state.data(), sizeof(uint64_t));
}

}  // namespace strata::test
