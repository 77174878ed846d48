// The one kind of request that the engine serves. Every API dialect translates to it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/model/vision/image_span.h"
#include "engine/serve/images/image.h"
#include "engine/serve/request/sampling_options.h"
#include "engine/text/grammar/grammar.h"
#include "engine/text/tools/tool_schemas.h"
#include "kernels/sampling.h"

namespace strata::serve {

// These keep the search for stop strings negligible beside a decode step.
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopStringBytes = 1024;

// Whether a reply starts with reasoning, which a marker such as `</think>` ends.
enum class Reasoning {
  none,      // all of it is the answer, tags included
  possible,  // if it starts with the marker that opens it
  open,      // the prompt has opened it
  over,      // the prompt has gone on to the answer, in a syntax that has marks
};

struct Request {
  std::vector<Token> prompt;  // not empty, and within the vocabulary
  int max_tokens = std::numeric_limits<int>::max();

  // In order, each with the run of placeholders that the prompt has for it.
  std::vector<std::shared_ptr<const Image>> images;
  std::vector<model::ImageSpan> image_spans;

  // Lengths of prefixes of the prompt that a later prompt is likely to share, in ascending order. A chat
  // has up to three: after the tools and system text; before the first assistant turn that follows the last
  // user message, since the next question changes how that turn is rendered; and before the assistant turn
  // that the prompt opens. A plain completion needs none.
  std::vector<int> save_points;
  bool cache_prompt = true;  // false reads the whole prompt and saves nothing
  std::string cache_scope;   // requests with equal scopes may share saved prompts, and no others

  SamplingOptions sampling;
  std::map<Token, float> logit_bias;
  std::optional<uint64_t> seed;  // random if empty

  Reasoning reasoning = Reasoning::none;
  std::optional<int> thinking_budget;  // tokens of reasoning, after which it is closed for the model
  // Valid UTF-8 and not empty. They apply to the answer's text, and not to reasoning or calls.
  std::vector<std::string> stop_strings;
  std::vector<Token>
      stop_tokens;  // ascending; they end the reply as the model's own do, even with ignore_eos
  bool ignore_eos = false;

  std::shared_ptr<const tools::ToolSchemas> tools;  // null leaves whatever looks like a call as text
  std::optional<grammar::Grammar> constraint;       // what the answer must be; reasoning is free
  std::optional<grammar::Grammar> strict_calls;     // if some tools are strict; the same as any constraint

  std::optional<int> top_logprobs;  // reports log-probabilities, with this many alternatives
  bool score_prompt = false;        // reports the prompt's too, which bypasses the prompt cache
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

// A prompt is never cut: one that does not fit is a RequestError with both counts.
void check_fit(size_t prompt_tokens, int max_tokens, int context);
// Checks that, and cuts max_tokens to the room that the prompt leaves.
void fit_to_context(Request& request, int context);

}  // namespace strata::serve
