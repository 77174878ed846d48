#include "engine/generate/window.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace strata {

void Window::step(std::span<Running* const> requests) {
  requests_.clear();
  for (Running* request : requests) {
    if (request->attempt([&] { request->generation.next_step(backend_.chunk_tokens()); }))
      requests_.push_back(request);
  }
  if (!requests_.empty()) verify(draft());
}

DraftPolicy::Offers Window::draft() {
  const int most = std::min(limits_.most, kMaxWindow - static_cast<int>(requests_.size()));
  if (most <= 0) return {};
  std::array<Drafter*, kMaxWindow> drafters{};
  for (size_t i = 0; i < requests_.size(); ++i) {
    const Generation& generation = requests_[i]->generation;
    drafters[i] = &requests_[i]->drafter;
    drafters[i]->follow(generation.text(), std::min(most, generation.room_for_drafts()), limits_.min_p);
  }
  DraftPolicy::Guess layer;
  if (backend_.can_guess()) layer = [this](std::span<const int> chosen) { return guess(chosen); };
  return policy_.plan(std::span(drafters).first(requests_.size()), layer);
}

double Window::guess(std::span<const int> chosen) {
  const double start = seconds_();
  std::array<const Readout*, kMaxWindow> readouts{};
  rows_.clear();
  for (const int i : chosen) {
    Running& request = *requests_[i];
    request.attempt([&] {
      if (const std::optional<Row> row = request.generation.row_to_guess(request.drafter.guesses()))
        readouts[i] = rows_.emplace_back(*row).readout;
    });
  }
  run_rows(&Backend::guess);

  for (const int i : chosen) {
    Running& request = *requests_[i];
    const TokenLogprob guessed =
        readouts[i] == nullptr || request.failure ? TokenLogprob() : readouts[i]->choice.chosen;
    if (guessed.token == kNoToken) {
      request.drafter.stop_guessing();
    } else {
      request.drafter.add_guess(guessed.token, std::exp(guessed.logprob));
    }
  }
  return seconds_() - start;
}

void Window::verify(const DraftPolicy::Offers& offers) {
  const double start = seconds_();
  rows_.clear();
  for (size_t i = 0; i < requests_.size(); ++i) {
    requests_[i]->attempt([&] {
      const std::span<const Row> rows = requests_[i]->generation.rows_with(offers[i].drafts());
      rows_.insert(rows_.end(), rows.begin(), rows.end());
    });
  }
  const int drafts = static_cast<int>(std::ranges::count(rows_, true, &Row::draft));
  run_rows(&Backend::decode);

  int all_kept = 0;
  for (Running* request : requests_) {
    request->attempt([&] {
      const int kept = request->generation.advance();
      if (kept > 0) backend_.keep_drafts(request->generation.sequence(), kept);
      all_kept += kept;
    });
  }
  if (std::ranges::none_of(requests_, [](const Running* request) { return request->failure.has_value(); }))
    policy_.record(static_cast<int>(requests_.size()), drafts, all_kept, seconds_() - start);
}

// An error spoils the sequence of every row.
void Window::run_rows(void (Backend::*run)(std::span<const Row>)) {
  if (rows_.empty()) return;
  const std::optional<std::string> failure = failure_of([&] { (backend_.*run)(rows_); });
  if (!failure) return;
  for (Running* request : requests_) {
    if (std::ranges::count(rows_, request->generation.sequence(), &Row::sequence) > 0)
      request->failure = failure;
  }
}

}  // namespace strata
