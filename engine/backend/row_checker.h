// Checks the rows that a back end is given, since its kernels index memory by what they say.
#pragma once

#include <algorithm>

#include "engine/backend/backend.h"
#include "engine/base/error.h"

namespace strata {

class RowChecker {
 public:
  RowChecker(int vocabulary, int context, int sequences)
      : vocabulary_(vocabulary), context_(context), lengths_(sequences) {}

  // Throws an Error, or notes that the rows' sequences have grown.
  void admit(std::span<const Row> rows, int most) {
    if (rows.empty() || std::ssize(rows) > most)
      throw Error("a step takes 1 to {} rows, not {}", most, rows.size());
    for (const Row& row : rows) admit(row);
  }

  [[nodiscard]] int length(int sequence) const { return lengths_[sequence]; }
  void set_length(int sequence, int length) { lengths_[sequence] = length; }

 private:
  void admit(const Row& row) {
    if (row.sequence < 0 || row.sequence >= std::ssize(lengths_)) {
      throw Error("there is no sequence {}: the back end holds {}", row.sequence, lengths_.size());
    }
    int& length = lengths_[row.sequence];
    if (row.position() != 0 && row.position() != length) {
      throw Error("position {} does not follow the {} tokens of sequence {}", row.position(), length,
                  row.sequence);
    }
    if (row.position() >= context_) throw Error("the context of {} tokens is full", context_);
    require_token(row.token());
    if (row.readout != nullptr) check(*row.readout);
    length = row.position() + 1;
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
  std::vector<int> lengths_;
};

}  // namespace strata
