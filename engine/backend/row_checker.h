// Checks the rows that a back end is given, since its kernels index memory by what they say.
#pragma once

#include <algorithm>

#include "engine/backend/backend.h"
#include "engine/base/error.h"

namespace strata::backend {

class RowChecker {
 public:
  RowChecker(int vocabulary, int context, int sequences)
      : vocabulary_(vocabulary),
        context_(context),
        lengths_(sequences),
        drafts_(sequences),
        layer_drafts_(sequences) {}

  // These four throw an Error, or note what becomes of the sequences.
  void admit_window(std::span<const Row> rows) { admit(rows, kMaxWindow); }

  void admit_chunk(std::span<const Row> rows, int most, bool was_paused = false) {
    if (std::ranges::any_of(rows, &Row::draft)) throw Error("a prompt's chunk cannot have drafts");
    if (was_paused) lengths_[rows.front().sequence] -= static_cast<int>(rows.size());
    admit(rows, most);
  }

  void admit_draft_rows(std::span<const Row> rows) {
    require_count(rows, kMaxWindow);
    std::ranges::fill(drafts_, 0);
    for (const Row& row : rows) {
      check(row);
      const int ahead = row.position() - lengths_[row.sequence];
      if (row.position() < 1 || (ahead != 0 && ahead != layer_drafts_[row.sequence]) ||
          ahead >= kMaxWindow - 1 || std::ranges::count(rows, row.sequence, &Row::sequence) > 1)
        refuse_position(row);
      layer_drafts_[row.sequence] = ahead + 1;
    }
  }

  void keep_drafts(int sequence, int count) {
    require_sequence(sequence);
    if (count < 0 || count > drafts_[sequence])
      throw Error("sequence {} has {} drafts to keep, not {}", sequence, drafts_[sequence], count);
    set_length(sequence, lengths_[sequence] + count);
  }

  void truncate(int sequence, int length) {
    if (length < lengths_[sequence]) set_length(sequence, length);
  }

  [[nodiscard]] int sequences() const { return static_cast<int>(lengths_.size()); }

  [[nodiscard]] int length(int sequence) const { return lengths_[sequence]; }

  void set_length(int sequence, int length) {
    lengths_[sequence] = length;
    drafts_[sequence] = layer_drafts_[sequence] = 0;
  }

 private:
  void admit(std::span<const Row> rows, int most) {
    require_count(rows, most);
    std::ranges::fill(drafts_, 0);
    for (const Row& row : rows) admit(row, &row > rows.data() && (&row - 1)->sequence == row.sequence);
  }

  void admit(const Row& row, bool continues) {
    check(row);
    const int next = lengths_[row.sequence] + drafts_[row.sequence];
    const bool fits = row.draft
                          ? continues && row.position() == next && drafts_[row.sequence] < kMaxWindow - 1
                          : drafts_[row.sequence] == 0 && (row.position() == 0 || row.position() == next);
    if (!fits) refuse_position(row);
    if (row.draft) {
      ++drafts_[row.sequence];
    } else {
      set_length(row.sequence, row.position() + 1);
    }
  }

  static void require_count(std::span<const Row> rows, int most) {
    if (rows.empty() || std::ssize(rows) > most)
      throw Error("a step takes 1 to {} rows, not {}", most, rows.size());
  }

  void require_sequence(int sequence) const {
    if (sequence < 0 || sequence >= sequences())
      throw Error("there is no sequence {}: the back end holds {}", sequence, sequences());
  }

  [[noreturn]] void refuse_position(const Row& row) const {
    throw Error("position {} does not follow the {} tokens of sequence {}", row.position(),
                lengths_[row.sequence], row.sequence);
  }

  void check(const Row& row) const {
    require_sequence(row.sequence);
    if (row.position() < 0) refuse_position(row);
    if (row.position() >= context_) throw Error("the context of {} tokens is full", context_);
    require_token(row.token());
    if (row.readout != nullptr) check(*row.readout);
  }

  void check(const Readout& readout) const {
    if (!readout.logits.empty() && std::ssize(readout.logits) < vocabulary_) {
      throw Error("there is room for {} logits, but the model gives {}", readout.logits.size(), vocabulary_);
    }
    if (!readout.allowed.empty() && std::ssize(readout.allowed) * 32 < vocabulary_) {
      throw Error("the mask covers {} tokens, but the model has {}", readout.allowed.size() * 32,
                  vocabulary_);
    }
    if (readout.sampler.given != kNoToken) require_token(readout.sampler.given);
    for (const Adjustment& adjustment : readout.adjustments) require_token(adjustment.token);
  }

  void require_token(Token token) const {
    if (token < 0 || token >= vocabulary_)
      throw Error("the token {} is outside the vocabulary of {}", token, vocabulary_);
  }

  int vocabulary_;
  int context_;
  // By sequence. Neither drafts nor the draft layer's rows count towards a length.
  std::vector<int> lengths_;
  std::vector<int> drafts_;
  std::vector<int> layer_drafts_;
};

}  // namespace strata::backend
