// Gives one conversation to a template, in the form that it takes. Private to engine/text.
//
// Only the template's own text, the roles and the special tokens become markup. All that came with the
// request stays text, whatever the template does to it.
#pragma once

#include <vector>

#include "engine/text/chat/chat_template.h"

namespace strata::text {

class ChatRenderer {
 public:
  // The template must outlive it.
  ChatRenderer(const ChatTemplate& chat_template, const Chat& chat);

  // With the opening of the assistant's next turn, and without.
  std::vector<Piece> prompt();
  std::vector<Piece> history();
  // Prompts that may follow: a new conversation with the same tools and system text, and this one after an
  // answer and another question.
  std::vector<Piece> other_conversation();
  std::vector<Piece> next_question();

 private:
  using Text = jinja::Text;
  using Value = jinja::Value;

  void add_messages(const std::vector<Message>& messages);
  void add_note(const Message& note);
  void add_user(const Text& content);
  void add_assistant(const Message& source);
  void add_calls(jinja::Dict* turn, std::span<const ToolCall> calls, std::string_view preamble = {});
  void add_postponed_call();
  void add_result(const Text& content);
  jinja::Dict* add(Role role, const Text& content);
  void extend_last(const Text& content);
  jinja::Dict* message(Role role, const Text& content);
  Value call_value(const ToolCall& call, std::string_view preamble);
  void set_variables(const Chat& chat);

  std::vector<Piece> render(const jinja::Items& messages, const Value& add_generation_prompt);
  Text own(std::string_view text) { return {heap_, text}; }
  Text given(std::string_view text);
  Text content_of(const Message& source);
  Text given_as_assistant(std::string_view text);
  void set(jinja::Dict* dict, std::string_view key, const Value& value) { dict->set(heap_, own(key), value); }

  const ChatTemplate& template_;
  const TemplateCapabilities& capabilities_;
  jinja::Heap heap_;
  const Text role_key_ = own("role");
  const Text content_key_ = own("content");
  std::vector<Text> roles_;  // By role.
  jinja::Dict* variables_ = jinja::Dict::make(heap_);
  Value add_generation_prompt_ = true;

  jinja::Items messages_;
  size_t leading_systems_ = 0;
  Role last_role_ = Role::system;
  bool ends_with_note_ = false;  // The last message holds a note that had no turn of its own.
  bool has_query_ = false;
  size_t calls_ = 0;
  bool numbers_images_ = false;
  size_t images_ = 0;
  jinja::Items unanswered_;              // The calls of the assistant's last turn that have no result yet.
  std::span<const ToolCall> postponed_;  // Its further calls, if each needs a turn of its own.
};

}  // namespace strata::text
