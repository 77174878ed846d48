// Keeps one reply within a grammar:
//
//   readout.allowed = constraint.allowed();
//   ...run the step...
//   constraint.accept(readout.choice.token);
//
// It covers the answer alone. While the model reasons, neither ask nor tell it; start with the token after
// `</think>`. Every grammar lets the answer open with up to two line breaks.
//
// A mask mostly takes microseconds, but a huge schema's can take seconds. prepare() puts a limit on the work.
//
// One thread at a time. The vocabulary must outlive it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>
#include <string_view>

#include "engine/base/platform/request_ram.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/meter.h"
#include "engine/text/grammar/token_index.h"

namespace strata::grammar {

class Constraint {
 public:
  // Half for masks and half for the matcher's states. A half that is full starts afresh.
  static constexpr size_t kCacheBytes = size_t{16} << 20;

  // `ram` is charged with the caches as they fill. They start afresh when it cannot grow, too.
  Constraint(const Grammar& grammar, const TokenIndex& vocabulary, size_t cache_bytes = kCacheBytes,
             RamLease ram = RamLease());
  Constraint(Constraint&&) noexcept;
  Constraint& operator=(Constraint&&) noexcept;
  ~Constraint();

  // Does the work of the next allowed(), or gives up beyond `work` or at a stop. A later call goes on from
  // there.
  bool prepare(size_t work = kAnyWork, const std::stop_token& stop = {});
  // The tokens that may come next, with the stop tokens exactly when the text is complete. Valid until the
  // text changes. Never none: an Error if the vocabulary lacks a byte that must come next.
  std::span<const uint32_t> allowed();
  // For drafts: sets `mask` to what allowed() would give after `tokens`, without accepting them. False if one
  // of them is not allowed or is a stop token, if nothing could follow, or if it takes more than `work`.
  bool allowed_after(std::span<const Token> tokens, Mask& mask, size_t work = kAnyWork);
  // An Error, which changes nothing, if the token is not allowed. A stop token changes nothing either.
  void accept(Token token);

  // Starts another text, with `opening`, and keeps the caches.
  void restart(std::string_view opening);
  // For a byte that no mask has covered. False, which changes nothing, if it cannot come next.
  bool try_accept(char byte);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strata::grammar
