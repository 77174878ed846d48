// The chat formats, and what they are written with. Private to engine/text: others use ChatFormat.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/json/reader.h"
#include "engine/text/chat.h"

namespace strata {

std::string_view role_of(Speaker speaker);

class PromptWriter {
 public:
  // The format's own words.
  PromptWriter& markup(std::string_view text) { return append(text, true); }
  // Whatever came with the request.
  PromptWriter& text(std::string_view text) { return append(text, false); }

  PromptWriter& open(Speaker speaker) { return markup("<|im_start|>").markup(role_of(speaker)).markup("\n"); }
  PromptWriter& close() { return markup("<|im_end|>\n"); }
  PromptWriter& turn(Speaker speaker, std::string_view content) {
    return open(speaker).text(content).close();
  }

  // Between turns: see Piece::save_point.
  PromptWriter& save_point();

  std::vector<Piece> take() { return std::move(pieces_); }

 private:
  PromptWriter& append(std::string_view text, bool markup);

  std::vector<Piece> pieces_;
};

// Each writes all of a chat but the opening of the assistant's next turn.
void write_chatml(PromptWriter& out, const Chat& chat, const ChatTraits& traits);
void write_qwen3(PromptWriter& out, const Chat& chat, const ChatTraits& traits);
void write_qwen3_coder(PromptWriter& out, const Chat& chat, const ChatTraits& traits);
void write_qwen35(PromptWriter& out, const Chat& chat, const ChatTraits& traits);

// What several families share.

bool wants_thinking(const Chat& chat, const ChatTraits& traits);

// An assistant's message, with any "<think>...</think>" in its content taken as its reasoning.
struct Reply {
  std::string_view reasoning;
  std::string_view content;
};
Reply split_reply(const Message& message, std::string_view content, const ChatTraits& traits);

// The index of the last user's message that is neither a tool's result nor an aside, or else of the last
// message. Reasoning after it belongs to the task in hand, and is kept.
size_t last_query(std::span<const Message> messages, bool trimmed);

// Whether this is the assistant's first turn after the query. Once a new query comes, the turns from it on
// lose their reasoning, so it is where prompts part.
bool starts_task(std::span<const Message> messages, size_t index, size_t query);

// <tools>, with each tool's JSON on a line.
void write_json_tools(PromptWriter& out, const Chat& chat);

// The result at `index`, within the one user's turn that consecutive results share.
void write_tool_result(PromptWriter& out, std::span<const Message> messages, size_t index,
                       std::string_view content);

// Tells the model how to write a call in tags. The families' texts differ only in these places.
struct CallWording {
  std::string_view callee;
  std::string_view second_value;
  std::string_view format_rule;
};
void write_call_instructions(PromptWriter& out, const CallWording& wording);

// A <tool_call> of <function=...> and <parameter=...> tags.
void write_tagged_call(PromptWriter& out, const ToolCall& call, const ChatTraits& traits);

// Nothing unless the call's arguments are a JSON object.
std::optional<json::Document> parse_arguments(const ToolCall& call);

}  // namespace strata
