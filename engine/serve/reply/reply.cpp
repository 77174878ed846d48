#include "engine/serve/reply/reply.h"

#include <algorithm>
#include <functional>

namespace strata::serve {
namespace {

// A character that the budget cuts has at most this many bytes to go.
constexpr int kTokensToEndCharacter = 3;

}  // namespace

Reply::Reply(const Request& request, const TokenInfo& token_info, RamLease ram)
    : request_(request), token_info_(token_info), parser_(request, token_info.syntax) {
  if (const auto& form = request.strict_calls ? request.strict_calls : request.constraint)
    constraint_.emplace(*form, token_info.vocabulary, grammar::Constraint::kCacheBytes, std::move(ram));
}

// A given token needs no mask to be chosen, but the constraint makes one to accept it.
bool Reply::is_constrained() const {
  return in_strict_call_ || (request_.constraint && !parser_.in_reasoning());
}

bool Reply::ready(std::chrono::milliseconds timeout) {
  return !is_constrained() || mask_worker_.ready(*constraint_, timeout);
}

void Reply::steer(backend::Readout& readout) {
  if (given_.empty() && budget_is_spent()) {
    given_ = token_info_.close_reasoning;
    if (parser_.reads_marks() && request_.thinking_budget == 0)
      given_ = given_.last(1);  // No line needs ending.
  }
  readout.sampler.given = given_.empty() ? kNoToken : given_.front();
  readout.allowed = {};
  if (!given_.empty()) return;
  if (is_constrained()) readout.allowed = constraint_->allowed();
  if (parser_.may_turn_to_reasoning()) bar_reasoning(readout);
  if (!is_constrained()) return;

  if (const std::optional<Token> think = way_into_reasoning()) {
    own_mask_.assign(readout.allowed.begin(), readout.allowed.end());
    grammar::allow(own_mask_, *think);
    readout.allowed = own_mask_;
  }
}

void Reply::bar_reasoning(backend::Readout& readout) {
  if (!request_.thinking_budget || reasoning_tokens_ < *request_.thinking_budget) return;
  own_mask_ = request_.tools ? token_info_.away_from_reasoning_with_tools : token_info_.away_from_reasoning;
  for (size_t word = 0; word < readout.allowed.size(); ++word) own_mask_[word] &= readout.allowed[word];
  if (!std::ranges::all_of(own_mask_, std::logical_not())) readout.allowed = own_mask_;
}

bool Reply::steer_ahead(std::span<const Token> drafts, backend::Readout& readout, grammar::Mask& storage) {
  if (!given_.empty()) return false;
  readout.allowed = {};
  if (!is_constrained()) return true;
  if (!constraint_->allowed_after(drafts, storage, kInlineMaskWork)) return false;
  readout.allowed = storage;
  return true;
}

bool Reply::agrees_with(const backend::Readout& readout) {
  if (is_constrained() && !constraint_->prepare(kInlineMaskWork)) return false;
  backend::Readout wanted;
  steer(wanted);
  return wanted.sampler.given == readout.sampler.given && std::ranges::equal(wanted.allowed, readout.allowed);
}

// The token that starts the reasoning, if the model is free to choose it now.
std::optional<Token> Reply::way_into_reasoning() const {
  const bool free = tokens_ == 0 && request_.reasoning == Reasoning::possible;
  return free && token_info_.open_reasoning.size() == 1 ? std::optional(token_info_.open_reasoning[0])
                                                        : std::nullopt;
}

// A control token has text only as a marker that the parser looks for, or as the constraint has read it.
bool Reply::has_text(Token token) const {
  if (!token_info_.tokenizer.is_control(token)) return true;
  const auto among = [&](const std::vector<Token>& tokens) { return std::ranges::count(tokens, token) != 0; };
  if (among(token_info_.call_markers)) return request_.tools || constraint_;
  return request_.reasoning != Reasoning::none &&
         among(parser_.in_reasoning() ? token_info_.close_reasoning : token_info_.open_reasoning);
}

bool Reply::budget_is_spent() const {
  if (!request_.thinking_budget || !parser_.in_reasoning() || in_strict_call_) return false;
  return reasoning_tokens_ - (parser_.in_character() ? kTokensToEndCharacter : 0) >=
         *request_.thinking_budget;
}

// Any mark but the one that closes the reasoning would lead where no mask has been.
bool Reply::strays_from_reasoning(Token token) const {
  const std::string_view spelling = token_info_.vocabulary.spelling(token);
  return parser_.reads_marks() && spelling.size() == 1 && text::is_mark(spelling[0]) &&
         spelling[0] != text::mark::kEnd;
}

Delta Reply::accept(const Choice& choice) {
  Delta delta{.token = choice};
  Token& token = delta.token.chosen.token;
  const bool was_reasoning = parser_.in_reasoning();
  bool stopped = (!request_.ignore_eos && token_info_.tokenizer.is_stop(token)) ||
                 (given_.empty() && std::ranges::binary_search(request_.stop_tokens, token));
  if (was_reasoning && request_.constraint && (stopped || strays_from_reasoning(token))) {
    given_ = token_info_.close_reasoning;
    token = given_.front();
    stopped = false;
  }
  if (!given_.empty()) given_ = given_.subspan(1);

  if (in_strict_call_ || (request_.constraint && !was_reasoning && token != way_into_reasoning()))
    constraint_->accept(token);
  if (!stopped) read(token, delta.pieces);
  if (request_.constraint && parser_.reads_marks() && was_reasoning && !parser_.in_reasoning())
    constraint_->restart(text::empty_thought(token_info_.syntax.calls.form));
  ++tokens_;
  if (was_reasoning || parser_.in_reasoning()) ++reasoning_tokens_;

  if (stopped || tokens_ == request_.max_tokens) finish(stopped, delta.pieces);
  if (!stop_string().empty()) finish_reason_ = FinishReason::stop_string;
  // No dialect has a word for a broken call, but every client distrusts the calls of a reply that was cut.
  if (finish_reason_ && parser_.broke_call()) finish_reason_ = FinishReason::length;
  return delta;
}

void Reply::read(Token token, tools::Segments& out) {
  if (!parser_.reads_marks() && !has_text(token)) return;
  const std::string_view bytes =
      parser_.reads_marks() ? token_info_.vocabulary.spelling(token) : token_info_.tokenizer.bytes(token);
  if (request_.strict_calls) return read_among_strict_calls(bytes, out);
  if (!constraint_ || !parser_.in_reasoning()) return parser_.feed(bytes, out);
  // A token that ends `</think>` and goes on has not been through the mask, so the rest of it is left out.
  for (size_t i = 0; i < bytes.size() && parser_.in_reasoning(); ++i) parser_.feed(bytes.substr(i, 1), out);
}

// A token that opens a call has not been through its mask either, so it is left out from the first byte that
// does not fit.
void Reply::read_among_strict_calls(std::string_view bytes, tools::Segments& out) {
  bool was_masked = in_strict_call_;
  for (const char byte : bytes) {
    if (in_strict_call_ && !was_masked && !constraint_->try_accept(byte)) return;
    parser_.feed({&byte, 1}, out);
    const std::string opening = parser_.strict_opening();
    if (!in_strict_call_ && !opening.empty()) constraint_->restart(opening);
    in_strict_call_ = !opening.empty();
    was_masked &= in_strict_call_;
  }
}

void Reply::finish(bool stopped, tools::Segments& out) {
  parser_.finish(stopped ? tools::Ending::natural : tools::Ending::cut, out);
  if (!stopped) {
    finish_reason_ = FinishReason::length;
  } else {
    finish_reason_ = parser_.made_call() ? FinishReason::tool_calls : FinishReason::stop_token;
  }
}

}  // namespace strata::serve
