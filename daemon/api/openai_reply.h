// The envelope that OpenAI's completions and chat completions share: id, choices, usage and the framing of
// a stream. A ChoiceWriter writes what is inside a choice.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "daemon/api/call.h"
#include "engine/base/json/reader.h"
#include "engine/base/json/writer.h"
#include "engine/serve/engine.h"

namespace strata::api {

inline constexpr size_t kMaxChoices = 1024;  // of one call, over all its prompts

struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool token_ids = false;
  bool logprobs = false;
  size_t choices_per_prompt = 1;
};

// All but `logprobs`, which the two routes ask for differently.
ReplyOptions read_reply_options(const json::Value& body);

// The request once for each prompt and choice, in the order of OpenAI's indices. A seed rises by one with
// each choice. An Error if they would take too much memory.
std::vector<serve::Request> make_choices(const serve::Request& request,
                                         std::span<const std::vector<Token>> prompts,
                                         size_t choices_per_prompt);

// The sum of some consecutive events: one for a chunk, all for a whole reply.
struct EventSum {
  std::vector<Choice> prompt_scores;
  std::vector<Choice> tokens;
  serve::ReplyText text;
  tools::Segments calls;  // all the pieces that are not text
  const serve::Finished* finished = nullptr;
};

class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  // Writes the fields that carry the text and the log-probabilities. `opening` is set for the start of the
  // choice: for a whole one, and for its first chunk in a stream, which has no events.
  virtual void write_content(json::Writer& out, const EventSum& stretch, bool opening) = 0;
};

class OpenAiReply final : public Translator {
 public:
  OpenAiReply(const serve::ServedModel& model, const ReplyOptions& options, std::string_view id_prefix,
              std::string_view object, std::vector<std::unique_ptr<ChoiceWriter>> choices);

  std::string stream_opening() override;
  std::string stream_event(size_t choice, const serve::ReplyEvent& event) override;
  std::string keep_alive() override { return ": keep-alive\n\n"; }
  std::string whole(std::span<const Events> choices) override;

 private:
  [[nodiscard]] json::Writer begin_choices() const;
  void write_choice(json::Writer& out, size_t choice, const EventSum& stretch, bool opening);
  [[nodiscard]] std::string chunk(size_t choice, const EventSum& stretch, bool opening);
  [[nodiscard]] std::string end_with_usage(json::Writer out) const;

  const serve::ServedModel& model_;
  ReplyOptions options_;
  std::string id_;
  std::string_view object_;
  int64_t created_;
  std::vector<std::unique_ptr<ChoiceWriter>> choices_;
  size_t finished_ = 0;
  serve::Timings totals_;  // of the finished choices. A prompt's tokens count once, however many it has.
};

// A token's text. One that is not whole characters is "bytes:\xe2\x80", and one with none is "token_id:N".
std::string token_name(const text::Tokenizer& tokenizer, Token token);

// JSON has no minus infinity, so OpenAI reports the impossible as -9999.
float reported_logprob(const TokenLogprob& entry);

// The alternatives that were asked for, best first.
std::span<const TokenLogprob> alternatives(const Choice& choice);

}  // namespace strata::api
