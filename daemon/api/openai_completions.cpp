// POST /v1/completions: a prompt as text or token ids, and log-probabilities in the legacy form.
#include <algorithm>
#include <utility>

#include "daemon/api/fields.h"
#include "daemon/api/formats.h"
#include "daemon/api/openai.h"
#include "daemon/api/openai_reply.h"
#include "daemon/api/options.h"
#include "daemon/api/unsupported.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;

constexpr int kDefaultMaxTokens = 16;  // OpenAI's

std::vector<Token> read_one_prompt(const Value& prompt, const serve::ServedModel& model, bool add_bos,
                                   int max_tokens) {
  if (!prompt.is_text() && !prompt.is_array()) prompt.reject("a string or a list of token ids");
  if (prompt.is_array()) serve::check_fit(prompt.size(), max_tokens, model.context);
  std::vector<Token> tokens = prompt.is_array() ? read_tokens(prompt, model)
                              : add_bos
                                  ? model.tokenizer.encode_prompt(prompt.text())
                                  : model.tokenizer.encode(prompt.text(), text::ControlTokens::recognise);
  if (tokens.empty()) throw Error("{} must not be empty", prompt.path());
  serve::check_fit(tokens.size(), max_tokens, model.context);
  return tokens;
}

// One prompt, or a list of them. A huge list is taken for token ids unseen, since gathering it takes memory.
std::vector<Value> each_prompt(const Value& prompt) {
  constexpr size_t kHugeList = 100 * kMaxChoices;
  if (!prompt.is_array() || prompt.size() > kHugeList) return {prompt};
  std::vector<Value> items = prompt.items();
  if (items.empty() || items[0].is_number()) return {prompt};
  if (items.size() > kMaxChoices)
    throw Error("prompt may list {} prompts, not {}; send more requests", kMaxChoices, items.size());
  return items;
}

class CompletionChoice final : public ChoiceWriter {
 public:
  CompletionChoice(const text::Tokenizer& tokenizer, const serve::Request& request, bool echo)
      : tokenizer_(tokenizer), reports_logprobs_(request.top_logprobs.has_value()) {
    if (!echo) return;
    echo_ = tokenizer.decode(request.prompt);
    first_token_ = request.prompt.front();
  }

 private:
  struct Entry {
    Token token;
    const Choice* choice;  // null for the prompt's first token, which nothing predicts
    size_t offset;
  };

  void write_content(json::Writer& out, const EventSum& stretch, bool opening) override {
    out.field("text", opening ? echo_ + stretch.text.answer : stretch.text.answer);
    if (reports_logprobs_) write_logprobs(out, entries(stretch, opening));
  }

  std::vector<Entry> entries(const EventSum& stretch, bool opening) {
    std::vector<Entry> list;
    const auto add = [&](Token token, const Choice* choice, bool printed) {
      list.push_back({token, choice, characters_});
      if (printed) characters_ += count_characters(tokenizer_.bytes(token));
    };
    if (opening && first_token_ != kNoToken) add(first_token_, nullptr, true);
    for (const Choice& score : stretch.prompt_scores) add(score.chosen.token, &score, true);
    for (const Choice& made : stretch.tokens)
      add(made.chosen.token, &made, !tokenizer_.is_control(made.chosen.token));
    return list;
  }

  void write_logprobs(json::Writer& out, const std::vector<Entry>& list) const {
    out.key("logprobs").begin_object().key("tokens").begin_array();
    for (const Entry& entry : list) out.value(token_name(tokenizer_, entry.token));
    out.end().key("token_logprobs").begin_array();
    for (const Entry& entry : list) {
      entry.choice == nullptr ? out.value(nullptr) : out.value(reported_logprob(entry.choice->chosen));
    }
    out.end().key("top_logprobs").begin_array();
    for (const Entry& entry : list)
      entry.choice == nullptr ? out.value(nullptr) : write_top(out, *entry.choice);
    out.end().key("text_offset").begin_array();
    for (const Entry& entry : list) out.value(entry.offset);
    out.end().end();
  }

  // As at OpenAI, the token itself is always among them.
  json::Writer& write_top(json::Writer& out, const Choice& choice) const {
    const std::span<const TokenLogprob> top = alternatives(choice);
    out.begin_object();
    for (const TokenLogprob& entry : top)
      out.field(token_name(tokenizer_, entry.token), reported_logprob(entry));
    if (std::ranges::find(top, choice.chosen.token, &TokenLogprob::token) == top.end()) {
      out.field(token_name(tokenizer_, choice.chosen.token), reported_logprob(choice.chosen));
    }
    return out.end();
  }

  const text::Tokenizer& tokenizer_;
  bool reports_logprobs_;
  std::string echo_;
  Token first_token_ = kNoToken;
  size_t characters_ = 0;  // of the tokens reported so far
};

}  // namespace

Call read_completion(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::completions);
  ReplyOptions options = read_reply_options(body);
  const bool echo = read_flag(body, "echo");
  const bool add_bos =
      read_field(body, "add_special_tokens", [](const Value& flag) { return flag.flag_or(true); });

  serve::Request request =
      read_generation_options(body, model, with_defaults(model.sampling, defaults), kDefaultMaxTokens);
  request.constraint = read_format(body, /*after_reasoning=*/false);
  if_given(body, "logprobs", [&](const Value& count) {
    if (count.is_flag() && !count.flag()) return;
    const Value top = count.is_flag() ? body["top_logprobs"] : count;
    request.top_logprobs = top ? static_cast<int>(top.integer(0, kMaxTopLogprobs)) : 0;
  });
  options.logprobs = request.top_logprobs.has_value();
  request.score_prompt = echo && options.logprobs;

  std::vector<std::vector<Token>> prompts;
  read_field(body, "prompt", [&](const Value& prompt) {
    for (const Value& one : each_prompt(prompt))
      prompts.push_back(read_one_prompt(one, model, add_bos, request.max_tokens));
  });
  Call call{.requests = make_choices(request, prompts, options.choices_per_prompt), .stream = options.stream};
  std::vector<std::unique_ptr<ChoiceWriter>> choices;
  choices.reserve(call.requests.size());
  for (const serve::Request& choice : call.requests)
    choices.push_back(std::make_unique<CompletionChoice>(model.tokenizer, choice, echo));
  call.translator =
      std::make_shared<OpenAiReply>(model, options, "cmpl", "text_completion", std::move(choices));
  return call;
}

}  // namespace strata::api
