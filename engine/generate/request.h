// The one kind of request that the engine serves. Every API dialect translates to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/generate/sampling_options.h"
#include "kernels/sampling.h"

namespace strata {

// These keep the search for stop strings negligible beside a decode step.
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;

// Whether a reply starts with reasoning, which `</think>` ends.
enum class Reasoning {
  none,      // all of it is the answer, tags included
  possible,  // if it starts with `<think>`
  open,      // the prompt has opened it
};

struct Request {
  std::vector<Token> prompt;  // not empty, and within the vocabulary
  int max_tokens = std::numeric_limits<int>::max();

  SamplingOptions sampling;
  std::map<Token, float> logit_bias;
  std::optional<uint64_t> seed;  // random if empty

  Reasoning reasoning = Reasoning::none;
  std::vector<std::string> stop_strings;  // valid UTF-8 and not empty; they apply to the answer only
  bool ignore_eos = false;

  std::optional<int> top_logprobs;  // reports log-probabilities, with this many alternatives
  bool score_prompt = false;        // reports the prompt's too
};

// Why a request gets no reply, or only part of one.
class RequestError : public Error {
 public:
  enum class Kind {
    invalid,
    context_overflow,
    queue_full,
    unavailable,  // the engine is loading or stopping
    internal,
  };

  // `field` is the client's name for what is wrong, if that is known.
  RequestError(Kind kind, const std::string& message, std::string field = {})
      : Error("{}", message), kind_(kind), field_(std::move(field)) {}

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] const std::string& field() const { return field_; }

 private:
  Kind kind_;
  std::string field_;
};

// Cuts max_tokens to the room that the prompt leaves. A prompt is never cut: one that does not fit is a
// RequestError with both counts.
void fit_to_context(Request& request, int context);

}  // namespace strata
