// The one stream of events that answers a request. Every API dialect translates from it.
//
//   PromptScores*  Delta*  (Finished | RequestError)
//
// The stream of a cancelled request just stops.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "engine/generate/request.h"
#include "kernels/sampling.h"

namespace strata {

// The log-probabilities of the next tokens of the prompt. Its first token has none.
struct PromptScores {
  std::vector<Choice> tokens;
};

// Whole characters of valid UTF-8.
struct ReplyText {
  std::string reasoning;
  std::string answer;
};

// One generated token, and the text that it settles, which may be none or that of several tokens.
struct Delta {
  Choice token;
  ReplyText text;
};

struct Timings {
  int prompt_tokens = 0;
  int generated_tokens = 0;
  double prompt_ms = 0;     // from leaving the queue to the first generated token
  double generated_ms = 0;  // from the first generated token to the last
};

enum class FinishReason { stop_token, stop_string, length };

struct Finished {
  FinishReason reason = FinishReason::length;
  Timings timings;
};

using Event = std::variant<PromptScores, Delta, Finished, RequestError>;

inline bool ends_stream(const Event& event) {
  return std::holds_alternative<Finished>(event) || std::holds_alternative<RequestError>(event);
}

// Called on the decode thread between steps, so it should only hand the event on.
using EventSink = std::function<void(Event)>;

}  // namespace strata
