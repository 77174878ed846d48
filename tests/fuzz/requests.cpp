// A request's body, offered to every route. Whatever is accepted gets a reply through its dialect.
// The length of "model" chooses the chat template.
#include <algorithm>
#include <deque>

#include "daemon/api/anthropic.h"
#include "daemon/api/ollama.h"
#include "daemon/api/openai.h"
#include "daemon/api/tokens.h"
#include "engine/serve/reply/reply_parser.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {
namespace {

using namespace serve;
using namespace text;

constexpr std::string_view kReply =
    "<think>\nHm.\n</think>\n\nCafé \xff\n<tool_call>\n<function=f>\n<parameter=input>\n1\n</parameter>\n"
    "</function>\n</tool_call>";

std::deque<ServedModel> make_models() {
  const gguf::Files files = open_gguf(read_file("tests/fuzz/seeds/gguf/llama"));
  std::deque<ServedModel> models;
  for (const char* family : {"Qwen3.8-Flash-Next", "Qwen3.5", "Qwen3-Coder", "Qwen3", "SmolLM2", "lister",
                             "harmony", "gemma", "llama"}) {
    const std::string jinja = read_file(fmt::format("tests/unit/text/templates/{}.jinja", family));
    models.emplace_back(files).chat_format = ChatFormat(jinja);
    models.back().context = 4096;
  }
  ServedModel& seer = models.emplace_back(open_gguf(read_file("tests/fuzz/seeds/gguf/images")));
  seer.context = 4096;
  seer.accept_images(
      {.output_width = 64, .limits = {.token_side = 32, .least_pixels = 4096, .most_pixels = 65536}});
  return models;
}

Choice choice_of(Token token) {
  Choice choice{.chosen = {token, -1}};
  choice.top[0] = choice.chosen;
  return choice;
}

// A byte's token is its value.
std::vector<ReplyEvent> reply_to(const Request& request) {
  std::vector<ReplyEvent> events;
  if (request.score_prompt) {
    PromptScores scores;
    for (const Token token : std::span(request.prompt).subspan(1)) scores.tokens.push_back(choice_of(token));
    events.emplace_back(std::move(scores));
  }
  ReplyParser parser(request);
  const std::string_view reply = kReply.substr(0, request.max_tokens);
  for (const char& byte : reply) {
    Delta delta{choice_of(static_cast<uint8_t>(byte))};
    parser.feed({&byte, 1}, delta.pieces);
    if (&byte == &reply.back()) parser.finish(tools::Ending::cut, delta.pieces);
    events.emplace_back(std::move(delta));
  }
  events.emplace_back(Finished{parser.made_call() ? FinishReason::tool_calls : FinishReason::length});
  return events;
}

void answer(const std::string& body, const ServedModel& /*model*/) { require_json(body); }

void answer(api::Call call, const ServedModel& model) {
  std::vector<api::Events> choices;
  for (Request& request : call.requests) {
    const auto known = [&](Token token) { return token >= 0 && token < model.vocabulary; };
    require(!request.prompt.empty() && std::ranges::all_of(request.prompt, known), "the prompt is tokens",
            "");
    require(std::ranges::is_sorted(request.save_points), "save points ascend", "");
    for (const model::ImageSpan& image : request.image_spans) {
      const auto rows = std::span(request.prompt).subspan(image.first, image.tokens());
      require(std::ranges::count(rows, model.image_token) == image.tokens(), "an image has its placeholders",
              "");
    }
    for (const auto& bias : request.logit_bias) require(known(bias.first), "a bias is a token's", "");
    fit_to_context(request, model.context);
    choices.push_back(reply_to(request));
  }

  if (!call.stream) return require_json(call.translator->whole(choices));
  call.translator->stream_opening();
  call.translator->keep_alive();
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    for (const ReplyEvent& event : choices[choice]) call.translator->stream_event(choice, event);
  }
}

template <auto... kRoutes>
void try_routes(const json::Value& body, const ServedModel& model) {
  const auto try_route = [&](auto read) {
    try {
      if constexpr (std::is_invocable_v<decltype(read), json::Value, ServedModel>) {
        answer(read(body, model), model);
      } else {
        answer(read(body, model, {}), model);
      }
    } catch (const Error& error) {
      require_json(api::error_response(error).body);
    }
  };
  (try_route(kRoutes), ...);
}

}  // namespace

void try_input(std::string_view input) {
  static const std::deque<ServedModel> kModels = make_models();
  const json::Document body(input);
  try_routes<api::read_chat_completion, api::read_completion, api::read_response, api::count_response_tokens,
             api::read_messages, api::count_message_tokens, api::read_ollama_chat, api::read_ollama_generate,
             api::tokenize, api::detokenize>(
      body.root(), kModels[body.root()["model"].text_or("").size() % kModels.size()]);
}

}  // namespace strata::fuzz
