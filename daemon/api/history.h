// Gathers a conversation's messages from the parts that the dialects send them in.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/api/attachments.h"
#include "daemon/api/content.h"
#include "engine/base/json/reader.h"
#include "engine/text/chat/chat.h"

namespace strata::api {

class History {
 public:
  // Starts with the text that the body has beside its messages, as `system` or `instructions`.
  explicit History(const json::Value& body);

  // A message of the system's or the assistant's must be all text. `aside` is as in text::Message.
  void add(text::Role role, Content content, bool aside = false);

  void name_last(std::string_view name) { entries_.back().message.name = name; }

  // These three add to the assistant's turn, and open one unless the last message is the assistant's.
  void add_reasoning(std::string_view text);
  void add_answer(std::string_view text);
  void add_call(std::string_view id, text::ToolCall call);

  void add_result(std::string_view call_id, Content content);

  // A model sees no ids, so the results of parallel calls are put in the order of the calls.
  //
  // An Error if the user's last message has an attachment that cannot be read, since the question is about
  // that. Any other such becomes a note: a client sends its history again with every turn, and some pass a
  // tool's image on as a message of the user's.
  [[nodiscard]] std::vector<text::Message> take(Attachments& attachments);

 private:
  struct Entry {
    text::Message message;
    Content content;         // of a user or a tool, until it is written to the message
    size_t call_number = 0;  // of a result
  };

  text::Message& assistant_turn();

  std::vector<Entry> entries_;
  std::map<std::string, size_t, std::less<>> call_numbers_;
  size_t calls_ = 0;
  std::optional<size_t> question_;  // the entry of the user's last message, if it is unanswered
};

// For a message of another dialect that has calls in the fields of chat completions.
void refuse_chat_calls(const json::Value& message, std::string_view advice);

// A call's arguments, as JSON text or as the object itself.
std::string read_arguments(const json::Value& arguments);

}  // namespace strata::api
