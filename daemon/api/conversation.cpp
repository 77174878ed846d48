#include "daemon/api/conversation.h"

#include <algorithm>
#include <set>
#include <utility>

#include "daemon/api/content.h"
#include "daemon/api/fields.h"
#include "daemon/api/formats.h"
#include "daemon/api/options.h"
#include "engine/text/grammar/argument_check.h"

namespace strata::api {
namespace {

using grammar::Grammar;
using json::Value;
using Mode = ToolChoice::Mode;

bool is_effort(std::string_view word) {
  return word == "none" || std::ranges::count(text::kEfforts, word) != 0;
}

// Returns whether the level is one of thinking at all.
bool read_effort(const Value& effort, text::Chat& chat) {
  const std::string_view level = effort.text();
  if (level == "none") return false;
  if (!is_effort(level)) effort.reject("none, minimal, low, medium, high, xhigh or max");
  chat.reasoning_effort = level;
  return true;
}

bool read_thinking_type(const Value& type) {
  if (type.text() != "enabled" && type.text() != "adaptive" && type.text() != "disabled")
    type.reject("enabled, adaptive or disabled");
  return type.text() != "disabled";
}

void read_variables(const Value& options, text::Chat& chat) {
  for (const auto& [name, value] : options.members()) {
    if (name == "messages" || name == "tools") unsupported(value, "send them in the request's own field");
    if (name == "preserve_thinking" && value && !value.is_flag()) value.reject("true or false");
    const bool is_field = name == "enable_thinking" || name == "reasoning_effort" ||
                          name == "thinking_budget" || name == "preserve_thinking";
    if (value || !is_field)
      chat.variables.emplace_back(name, value.dump());  // For a field, null means absent.
  }
}

std::vector<const ToolSet::Entry*> callable_tools(const Conversation& conversation) {
  const ToolChoice& choice = conversation.choice;
  const std::set<std::string_view> among(choice.among.begin(), choice.among.end());
  std::vector<const ToolSet::Entry*> callable;
  for (const ToolSet::Entry& entry : conversation.tools.entries()) {
    if (choice.mode != Mode::none && (among.empty() || among.contains(entry.tool.name)))
      callable.push_back(&entry);
  }
  return callable;
}

// In the system text, so that requests with the same instructions share a prefix.
void instruct(std::string_view text, text::Chat& chat) {
  if (text.empty()) return;
  if (chat.messages.front().role != text::Role::system)
    chat.messages.insert(chat.messages.begin(), {.role = text::Role::system});
  append_paragraph(chat.messages.front().content, text);
}

// Where a grammar holds the model to the choice, the prompt keeps all tools and so stays cached. Elsewhere
// the model is shown only what it may call.
text::Prompt render(Conversation& conversation, const Value& body, const serve::ServedModel& model,
                    text::ChatFormat::Partings partings) {
  text::Chat& chat = conversation.chat;
  instruct(describe_verbosity(body), chat);
  instruct(describe_format(body, model.context / 2), chat);  // That leaves room for the question.
  if (conversation.choice.mode == Mode::required) {
    for (const ToolSet::Entry& entry : conversation.tools.entries()) chat.tools.push_back(entry.definition);
  } else {
    for (const ToolSet::Entry* entry : callable_tools(conversation)) chat.tools.push_back(entry->definition);
  }
  return model.chat_format.render(chat, partings);
}

std::optional<Grammar> constraint(const Conversation& conversation, std::span<const tools::Tool> callable,
                                  const text::ChatTraits& traits) {
  const bool required = conversation.choice.mode == Mode::required;
  if (required && callable.empty()) {
    throw serve::RequestError(serve::RequestError::Kind::invalid,
                              "tool_choice requires a call, but there are no tools", "tool_choice");
  }
  const text::CallSyntax& syntax = traits.syntax.calls;
  std::optional<Grammar> reply;
  if (!required && !conversation.format) return reply;
  if (!required) reply = Grammar::in_answer_channel(*conversation.format, syntax);
  if (!callable.empty()) {
    const Grammar calls = Grammar::tool_calls(
        callable, syntax,
        conversation.choice.parallel ? grammar::CallCount::one_or_more : grammar::CallCount::one);
    reply = reply ? Grammar::either(*reply, calls) : calls;
  }
  return Grammar::after_optional_thought(*reply, syntax);
}

serve::Reasoning reasoning_after(const text::Prompt& prompt, const text::CallSyntax& syntax) {
  if (prompt.in_thinking) return serve::Reasoning::open;
  if (prompt.in_answer && syntax.has_marks()) return serve::Reasoning::over;
  return prompt.thinks || syntax.has_channels() ? serve::Reasoning::possible : serve::Reasoning::none;
}

}  // namespace

Conversation::Conversation(const serve::ServedModel& model, const Defaults& server_defaults)
    : defaults(server_defaults),
      chat{.enable_thinking = defaults.thinking, .reasoning_effort = defaults.reasoning_effort},
      attachments(model, defaults.client) {}

void read_thinking(const Value& body, Conversation& conversation) {
  text::Chat& chat = conversation.chat;
  const auto effort = [&](const Value& level) {
    if (level) chat.enable_thinking = read_effort(level, chat);
  };
  const auto enable = [&](const Value& flag) {
    if (flag) chat.enable_thinking = flag.flag();
  };
  const auto budget = [&](const Value& tokens) {
    if (!tokens) return;
    conversation.defaults.thinking_budget.reset();  // So -1 asks for none.
    if (tokens.integer(-1) >= 0) conversation.thinking_budget = read_count(tokens, 0);
  };

  if_given(body, "reasoning_effort", effort);
  if_given(body, "reasoning", [&](const Value& reasoning) {
    effort(reasoning["effort"]);
    enable(reasoning["enabled"]);
    budget(reasoning["max_tokens"]);
  });
  if_given(body, "thinking", [&](const Value& thinking) {
    chat.enable_thinking = read_thinking_type(thinking["type"]);
    budget(thinking["budget_tokens"]);
  });
  if_given(body, "output_config", [&](const Value& config) {  // Anthropic's effort does not turn thinking on.
    if (config["effort"] && !read_effort(config["effort"], chat)) chat.enable_thinking = false;
  });
  if_given(body, "enable_thinking", enable);
  if_given(body, "think", [&](const Value& think) { think.is_text() ? effort(think) : enable(think); });
  for (const char* name :
       {"thinking_budget", "thinking_budget_tokens", "thinking_token_budget", "reasoning_budget"})
    if_given(body, name, budget);
  if_given(body, "chat_template_kwargs", [&](const Value& options) {
    if (const Value level = options["reasoning_effort"]) {
      chat.reasoning_effort.reset();
      if (is_effort(level.text())) effort(level);  // Another word is the template's to judge.
    }
    enable(options["enable_thinking"]);
    budget(options["thinking_budget"]);
    read_variables(options, chat);
  });
}

void read_continuation(const Value& body, bool by_default, text::Chat& chat) {
  const text::Message& last = chat.messages.back();
  const bool possible =
      chat.messages.size() > 1 && last.role == text::Role::assistant && last.tool_calls.empty();
  const bool wanted = read_field(body, "continue_final_message", [&](const Value& flag) {
    if (!flag.flag_or(false) || possible) return flag.flag_or(by_default && possible);
    throw Error(
        "continue_final_message needs a last message of the assistant's, without calls, after another");
  });
  if_given(body, "add_generation_prompt", [&](const Value& flag) {
    if (flag.flag() == wanted)
      unsupported(flag, "it must be false with continue_final_message, and true without");
  });
  if (!wanted) return;
  chat.answer_start = last.content;
  chat.reasoning_start = last.reasoning.value_or("");
  chat.messages.pop_back();
}

Omissions read_omissions(const Value& body, const Conversation& conversation) {
  const auto is_false = [](const Value& flag) { return !flag.flag_or(true); };
  const auto excludes = [](const Value& reasoning) { return reasoning["exclude"].flag_or(false); };
  return {.later_calls = !conversation.choice.parallel,
          .reasoning =
              read_field(body, "include_reasoning", is_false) || read_field(body, "reasoning", excludes)};
}

serve::Request make_request(Conversation& conversation, const Value& body, const serve::ServedModel& model) {
  const text::Prompt prompt = render(conversation, body, model, text::ChatFormat::Partings::find);
  serve::Request request = read_generation_options(
      body, model, with_defaults(model.chat_sampling.of(prompt.thinks), conversation.defaults));
  const text::CallSyntax& syntax = model.chat_format.traits().syntax.calls;
  request.reasoning = reasoning_after(prompt, syntax);
  request.thinking_budget =
      conversation.thinking_budget ? conversation.thinking_budget : conversation.defaults.thinking_budget;
  if (syntax.has_channels() && !prompt.thinks)
    request.thinking_budget = 0;  // The model may try all the same.
  conversation.format = read_format(body, prompt.thinks && !syntax.has_channels());
  if (!conversation.chat.answer_start.empty() &&
      (conversation.format || conversation.choice.mode == Mode::required))
    throw Error(
        "a last message of the assistant's cannot be continued when a format or a tool call is required");

  std::vector<tools::Tool> callable;
  for (const ToolSet::Entry* entry : callable_tools(conversation)) callable.push_back(entry->tool);
  if (!callable.empty()) request.tools = std::make_shared<tools::ToolSchemas>(callable, grammar::stays_valid);
  request.constraint = constraint(conversation, callable, model.chat_format.traits());
  const bool has_strict = request.tools && request.tools->has_strict();
  if (has_strict && !request.constraint) {
    request.strict_calls = Grammar::strict_calls(callable, syntax);
  } else if (has_strict && syntax.form == text::CallForm::bare_json &&
             conversation.choice.mode != Mode::required) {
    // The format may admit an object that turns out to be a call.
    request.constraint = request.strict_calls =
        Grammar::either(*request.constraint, Grammar::strict_calls(callable, syntax));
  }

  text::EncodedPrompt encoded = prompt.encode(model.tokenizer);
  request.prompt = std::move(encoded.tokens);
  request.save_points = std::move(encoded.save_points);
  conversation.attachments.add_to(request);
  return request;
}

int count_tokens(Conversation conversation, const Value& body, const serve::ServedModel& model) {
  const text::Prompt prompt = render(conversation, body, model, text::ChatFormat::Partings::skip);
  serve::Request request{.prompt = prompt.encode(model.tokenizer).tokens};
  conversation.attachments.add_to(request);
  return static_cast<int>(request.prompt.size());
}

}  // namespace strata::api
