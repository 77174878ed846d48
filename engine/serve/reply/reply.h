// A reply, token by token: which tokens may come next, what each one says, and when it is over.
//
// Reasoning is free, and the constraint starts with the answer. When the thinking budget is spent, or when a
// reply that is constrained would stop within its reasoning, the tokens that close the reasoning are given to
// the model, one a step. They count as generated.
//
// Where the syntax has channels the model could open its reasoning again, which is then barred.
//
// Without a constraint, a strict tool's call is held to its schema from the byte that opens it to its end.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "engine/backend/backend.h"
#include "engine/serve/reply/mask_worker.h"
#include "engine/serve/reply/reply_parser.h"
#include "engine/serve/reply/token_info.h"
#include "engine/serve/request/reply_event.h"
#include "engine/serve/request/request.h"
#include "engine/text/grammar/constraint.h"

namespace strata::serve {

class Reply {
 public:
  // Both must outlive it. `ram` is for the constraint's caches.
  Reply(const Request& request, const TokenInfo& token_info, RamLease ram);

  // Whether steer() would be quick. Once it has said no, call nothing but this until it says yes.
  bool ready(std::chrono::milliseconds timeout = {});
  // Sets the next token's mask, or the token itself. The mask is valid until accept().
  void steer(backend::Readout& readout);
  // After steer(): does the same for the token after `drafts`, supposing that they neither open nor end the
  // reasoning nor spend its budget. The mask goes in `storage`. False if the drafts cannot be right, or if
  // their mask would be slow.
  bool steer_ahead(std::span<const Token> drafts, backend::Readout& readout, grammar::Mask& storage);
  // Whether steer() would set what this readout has, so that its choice holds.
  bool agrees_with(const backend::Readout& readout);
  // Takes what such a readout chose. The delta's token, which may be another, is the one to read next.
  Delta accept(const Choice& choice);

  [[nodiscard]] int tokens() const { return tokens_; }
  [[nodiscard]] int reasoning_tokens() const { return reasoning_tokens_; }
  [[nodiscard]] std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  [[nodiscard]] const std::string& stop_string() const { return parser_.stop_string(); }

 private:
  [[nodiscard]] bool is_constrained() const;
  [[nodiscard]] std::optional<Token> way_into_reasoning() const;
  [[nodiscard]] bool has_text(Token token) const;
  [[nodiscard]] bool budget_is_spent() const;
  [[nodiscard]] bool strays_from_reasoning(Token token) const;
  void bar_reasoning(backend::Readout& readout);
  void read(Token token, tools::Segments& out);
  void read_among_strict_calls(std::string_view bytes, tools::Segments& out);
  void finish(bool stopped, tools::Segments& out);

  const Request& request_;
  const TokenInfo& token_info_;
  ReplyParser parser_;
  std::optional<grammar::Constraint> constraint_;
  MaskWorker mask_worker_;  // after the constraint, which its thread uses
  bool in_strict_call_ = false;
  grammar::Mask own_mask_;
  std::span<const Token> given_;  // the next tokens, whatever the model says
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  std::optional<FinishReason> finish_reason_;
};

}  // namespace strata::serve
