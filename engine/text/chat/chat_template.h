// A chat template, with what samples have shown of it. Private to engine/text: others use ChatFormat.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat/chat.h"
#include "engine/text/jinja/template.h"

namespace strata::text {

// Where a template's input came from. It sees the bytes of the first three origins, but the model does not.
inline constexpr jinja::Origin kHidden = 1;
inline constexpr jinja::Origin kStartsSystemTurn = 2;  // The user's turn that it starts becomes the system's.
inline constexpr jinja::Origin kFillsEmptyTurn = 3;    // The user's turn that it fills is left out.
inline constexpr jinja::Origin kBeforeCall = 4;        // It starts a call's name, and moves before that call.
inline constexpr jinja::Origin kRequest = 5;

// Before a message of Harmony's, and before its text in two of the channels.
inline constexpr std::string_view kHarmonyTurn = "<|start|>assistant";
inline constexpr std::string_view kHarmonyComment = "<|channel|>commentary<|message|>";
inline constexpr std::string_view kHarmonyAnswer = "<|channel|>final<|message|>";
// Gemma 4 thinks if its prompt has this.
inline constexpr std::string_view kGemmaThinks = "<|think|>";

// What a template can be given as it comes. A conversation is adapted to it in all else. The defaults
// adapt nothing, which is how the first samples are rendered.
struct TemplateCapabilities {
  bool shows_messages = true;
  bool takes_system = true;       // As the first message.
  bool takes_systems = true;      // Several at the start.
  bool takes_late_system = true;  // And leaves it in its place.
  bool takes_notes = true;        // A user's turn can stand anywhere without starting a new task.
  bool needs_user = false;
  bool needs_tool_list = false;  // It loops over the tools even if there are none.
  bool shows_calls = true;
  bool shows_results = true;
  bool shows_parallel_calls = true;
  bool shows_text_with_calls = true;
  bool takes_lone_results = true;                                    // Which follow no call.
  bool takes_argument_text = true;                                   // That is not JSON.
  bool trims = false;                                                // A message's content.
  std::array<std::string_view, kEfforts.size()> efforts = kEfforts;  // Its word for each.

  // What stands around a turn's content. Empty if that is not known.
  std::string user_opening;
  std::string user_closing;
  std::string system_opening;

  // What stands before a call's name, if the template misplaces the text of a turn that has calls.
  std::string call_opening;
  std::string_view reasoning_key = "reasoning_content";
};

struct ChatTemplate {
  jinja::Template program;
  SpecialTokens tokens;
  TemplateCapabilities capabilities;
  ChatTraits traits;
};

// Fills in the capabilities and the traits by rendering samples. An Error if the template fails on the
// simplest chat, other than by raise_exception.
void probe(ChatTemplate& chat_template);

// Calls as the model would have written them.
std::vector<Piece> write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls);

std::string_view name_of(Role role);
// Extends the last piece if it is of the same kind.
void append(std::vector<Piece>& pieces, std::string_view text, bool markup);
std::string joined(std::span<const Piece> pieces);

}  // namespace strata::text
