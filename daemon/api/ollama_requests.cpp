// POST /api/chat and /api/generate.
#include <utility>

#include "daemon/api/chat_form.h"
#include "daemon/api/fields.h"
#include "daemon/api/formats.h"
#include "daemon/api/history.h"
#include "daemon/api/ollama.h"
#include "daemon/api/options.h"

namespace strata::api {
namespace {

using json::Value;

Call make_call(serve::Request request, const Value& body, const serve::ServedModel& model,
               OllamaReplyOptions options, Omissions omissions = {}) {
  request.top_logprobs = read_chat_logprobs(body);
  options.logprobs = request.top_logprobs.has_value();
  return {.requests = {std::move(request)},
          .stream = read_field(body, "stream", [](const Value& flag) { return flag.flag_or(true); }),
          .translator = make_ollama_reply(model, options),
          .omissions = omissions,
          .error_form = ErrorForm::ollama,
          .stream_type = "application/x-ndjson"};
}

// A number of seconds, or a time such as "0s".
bool is_no_time(const Value& time) {
  if (time.is_number()) return time.number() == 0;
  return time.text().starts_with('0') && time.text().find_first_of("123456789") == std::string_view::npos;
}

// A request with nothing to answer asks for its model to be loaded, or with a keep_alive of 0 to be unloaded.
Call load_call(const Value& body, const serve::ServedModel& model, bool chat) {
  if_given(body, "keep_alive", [](const Value& time) {
    if (is_no_time(time))
      unsupported(time, "only the operator unloads a model, with `stratactl unload` or idle-unload");
  });
  return make_call({.prompt = {0}, .max_tokens = 0, .cache_prompt = false}, body, model,
                   {.chat = chat, .only_loads = true});
}

Call conversation_call(Conversation conversation, const Value& body, const serve::ServedModel& model,
                       bool chat) {
  serve::Request request = make_request(conversation, body, model);
  return make_call(std::move(request), body, model, {.chat = chat}, read_omissions(body, conversation));
}

Call raw_call(std::string_view prompt, const Value& body, const serve::ServedModel& model,
              const Defaults& defaults) {
  for (const char* name : {"system", "instructions"}) {
    if_given(body, name, [](const Value& text) {
      if (!text.text().empty()) unsupported(text, "with raw, put it in the prompt");
    });
  }
  serve::Request request = read_generation_options(body, model, with_defaults(model.sampling, defaults));
  request.constraint = read_format(body, /*after_reasoning=*/false);
  request.prompt = model.tokenizer.encode_prompt(prompt);
  if (request.prompt.empty()) throw Error("prompt has no tokens");
  return make_call(std::move(request), body, model, {});
}

}  // namespace

Call read_ollama_chat(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::ollama_chat);
  const Value messages = body["messages"];
  if (!messages || (messages.is_array() && messages.size() == 0))
    return load_call(body, model, /*chat=*/true);
  return conversation_call(read_chat_conversation(body, Route::ollama_chat, model, defaults), body, model,
                           /*chat=*/true);
}

Call read_ollama_generate(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::ollama_generate);
  const std::string_view prompt =
      read_field(body, "prompt", [](const Value& text) { return text.text_or(""); });
  Content content{std::string(prompt)};
  if_given(body, "images", [&](const Value& images) {
    content.start_with_images(images);
    if (images.size() > 0 && read_flag(body, "raw"))
      unsupported(images, "a raw prompt has no place for them");
  });
  if (content.empty()) return load_call(body, model, /*chat=*/false);
  if (read_flag(body, "raw")) return raw_call(prompt, body, model, defaults);

  History history(body);
  history.add(text::Role::user, std::move(content));
  Conversation conversation(model, defaults);
  conversation.chat.messages = history.take(conversation.attachments);
  read_thinking(body, conversation);
  return conversation_call(std::move(conversation), body, model, /*chat=*/false);
}

}  // namespace strata::api
