#include "daemon/api/usage_note.h"

#include <algorithm>
#include <utility>

namespace strata::api {

UsageNote::UsageNote(std::string model, std::span<const serve::Request> choices) : model_(std::move(model)) {
  for (const serve::Request& choice : choices) prompt_tokens_ += choice.prompt.size();
}

void UsageNote::add(const serve::ReplyEvent& last) {
  const auto* finished = std::get_if<serve::Finished>(&last);
  if (finished == nullptr) {
    const auto* error = std::get_if<serve::RequestError>(&last);
    const bool overflows = error != nullptr && error->kind() == serve::RequestError::Kind::context_overflow;
    ending_ = overflows ? "too long for the context" : "failed";
    return;
  }
  ending_ = finished->reason == serve::FinishReason::length       ? "reached the token limit"
            : finished->reason == serve::FinishReason::tool_calls ? "called a tool"
                                                                  : "finished";
  cached_tokens_ += finished->timings.cached_tokens;
  generated_tokens_ += finished->timings.generated_tokens;
  timed_tokens_ += std::max(finished->timings.generated_tokens - 1, 0);
  generated_ms_ += finished->timings.generated_ms;
}

std::string UsageNote::text() const {
  std::string text = fmt::format("{}, {} prompt tokens", model_, prompt_tokens_);
  if (generated_tokens_ > 0)
    text += fmt::format(" ({} cached), {} generated", cached_tokens_, generated_tokens_);
  if (timed_tokens_ > 0 && generated_ms_ > 0)
    text += fmt::format(" at {:.1f} tokens/s", 1000 * static_cast<double>(timed_tokens_) / generated_ms_);
  return ending_ == nullptr ? text : fmt::format("{}, {}", text, ending_);
}

}  // namespace strata::api
