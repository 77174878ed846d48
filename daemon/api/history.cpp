#include "daemon/api/history.h"

#include <algorithm>

#include "daemon/api/fields.h"

namespace strata::api {
namespace {

// Claude Code starts its system text with a line that differs by conversation, and would spoil the cache.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  const size_t end = text.find('\n');
  return end == std::string_view::npos ? "" : text.substr(end + 1);
}

void append_system(const json::Value& system, std::string& text) {
  if (system.is_text()) return append_paragraph(text, without_billing_header(system.text()));
  if (!system.is_array()) system.reject("a string or a list of text blocks");
  for (const json::Value& block : system.items()) {
    Content content;
    content.add(block);
    append_paragraph(text, without_billing_header(content.only_text()));
  }
}

}  // namespace

History::History(const json::Value& body) {
  std::string text;
  for (const char* name : {"system", "instructions"})
    if_given(body, name, [&](const json::Value& system) { append_system(system, text); });
  if (!text.empty()) add(text::Role::system, Content(std::move(text)));
}

void History::add(text::Role role, Content content, bool aside) {
  const bool is_user = role == text::Role::user;
  if (role != text::Role::system) {
    const bool follows_result = !entries_.empty() && entries_.back().message.role == text::Role::tool;
    question_ = is_user && !follows_result ? std::optional(entries_.size()) : std::nullopt;
  }
  Entry entry{{.role = role, .aside = aside}};
  is_user ? void(entry.content = std::move(content)) : void(entry.message.content = content.only_text());
  entries_.push_back(std::move(entry));
}

void History::add_reasoning(std::string_view text) {
  std::optional<std::string>& reasoning = assistant_turn().reasoning;
  if (!reasoning) reasoning.emplace();
  append_paragraph(*reasoning, text);
}

void History::add_answer(std::string_view text) { append_paragraph(assistant_turn().content, text); }

void History::add_call(std::string_view id, text::ToolCall call) {
  call_numbers_[std::string(id)] = calls_++;
  assistant_turn().tool_calls.push_back(std::move(call));
}

void History::add_result(std::string_view call_id, Content content) {
  const auto call = call_numbers_.find(call_id);
  entries_.push_back(
      {{text::Role::tool}, std::move(content), call == call_numbers_.end() ? calls_ : call->second});
}

std::vector<text::Message> History::take(Attachments& attachments) {
  const auto is_result = [](const Entry& entry) { return entry.message.role == text::Role::tool; };
  for (auto end = entries_.begin(); end != entries_.end();) {
    const auto first = std::find_if(end, entries_.end(), is_result);
    end = std::find_if_not(first, entries_.end(), is_result);
    std::ranges::stable_sort(first, end, {}, &Entry::call_number);
  }
  std::vector<text::Message> messages;
  messages.reserve(entries_.size());
  for (Entry& entry : entries_) {
    attachments.write(entry.content, /*required=*/messages.size() == question_, entry.message);
    messages.push_back(std::move(entry.message));
  }
  return messages;
}

text::Message& History::assistant_turn() {
  if (entries_.empty() || entries_.back().message.role != text::Role::assistant)
    add(text::Role::assistant, {});
  return entries_.back().message;
}

void refuse_chat_calls(const json::Value& message, std::string_view advice) {
  for (const char* name : {"tool_calls", "function_call"}) {
    if (message[name] && message[name].size() > 0) unsupported(message[name], advice);
  }
}

std::string read_arguments(const json::Value& arguments) {
  return arguments.is_object() ? arguments.dump(json::Spacing::python) : std::string(arguments.text_or("{}"));
}

}  // namespace strata::api
