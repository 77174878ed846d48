#include "daemon/api/unsupported.h"

#include <algorithm>
#include <array>

#include "daemon/api/fields.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;

constexpr unsigned kCompletions = static_cast<unsigned>(Route::completions);
constexpr unsigned kChat = static_cast<unsigned>(Route::chat);
constexpr unsigned kResponses = static_cast<unsigned>(Route::responses);
constexpr unsigned kMessages = static_cast<unsigned>(Route::messages);
constexpr unsigned kOllamaChat = static_cast<unsigned>(Route::ollama_chat);
constexpr unsigned kGenerate = static_cast<unsigned>(Route::ollama_generate);
constexpr unsigned kOllama = kOllamaChat | kGenerate;
constexpr unsigned kConversations = kChat | kResponses | kMessages | kOllamaChat;
constexpr unsigned kAll = kCompletions | kConversations | kGenerate;

// Each says whether a value asks for nothing.
bool never(const Value& /*value*/) { return false; }
bool is_true(const Value& value) { return value.flag(); }
bool is_one(const Value& value) { return value.number() == 1; }
bool is_at_most_one(const Value& value) { return value.number() <= 1; }
bool is_negative(const Value& value) { return value.number() < 0; }

bool is_off(const Value& value) {
  if (value.is_flag()) return !value.flag();
  if (value.is_number()) return value.number() <= 0;
  return value.is_text() ? value.text().empty() : value.size() == 0;
}

bool is_only_text(const Value& kinds) {
  return std::ranges::all_of(kinds.items(), [](const Value& kind) { return kind.text() == "text"; });
}

bool names_no_function(const Value& choice) { return choice.is_text(); }
bool splits_reasoning(const Value& format) { return format.text() == "auto" || format.text() == "deepseek"; }

struct Fields {
  std::array<const char*, 12> names;
  unsigned routes;
  bool (*asks_nothing)(const Value& value);
  const char* advice;
};

constexpr const char* kSamplers = "the samplers are temperature, top_k, top_p, min_p and three penalties";
constexpr const char* kFormats = "send a JSON schema, a regular expression or a list of choices";
constexpr const char* kStored = "nothing is stored; send the whole history, and wait for the reply";
constexpr const char* kOnlyText = "the model reads text or images, and writes only text";
constexpr const char* kImages = "put images in a message of a chat";
constexpr const char* kOwnRoutes = "use /v1/completions or /v1/chat/completions";
constexpr const char* kTemplate =
    "render the prompt yourself and send it to /v1/completions, or start stratad with a chat-template";

constexpr Fields kFields[] = {
    {{"mirostat", "mirostat_mode", "dynatemp_range", "xtc_probability", "dry_multiplier", "top_n_sigma",
      "top_a", "smoothing_factor", "no_repeat_ngram_size", "use_beam_search", "samplers",
      "logits_processors"},
     kAll,
     is_off,
     kSamplers},
    {{"typical_p", "typ_p", "typical", "tfs_z", "num_beams"}, kAll, is_one, kSamplers},
    {{"do_sample"}, kAll, is_true, "set temperature to 0"},
    {{"min_keep"}, kAll, is_at_most_one, kSamplers},
    {{"adaptive_target"}, kAll, is_negative, kSamplers},
    {{"allowed_token_ids", "bad_words"}, kAll, is_off, "use logit_bias"},
    {{"min_tokens", "min_new_tokens", "n_indent", "t_max_predict_ms", "include_stop_str_in_output",
      "repetition_detection"},
     kAll,
     is_off,
     "a reply ends at max_tokens, or before a stop token or string; see also ignore_eos"},
    {{"grammar", "guided_grammar", "structural_tag", "guided_whitespace_pattern", "ebnf"},
     kAll,
     is_off,
     kFormats},
    {{"regex"}, kAll, is_off, "send it as guided_regex"},
    {{"parse_tool_calls"}, kAll, is_true, "for the model's own text, use /v1/completions"},
    {{"response_fields"}, kAll, is_off, "a reply always has all its fields"},
    {{"skip_special_tokens"}, kAll, is_true, "to see control tokens, use return_token_ids"},
    {{"return_tokens_as_token_ids"}, kAll, is_off, "use return_token_ids"},
    {{"n_probs", "post_sampling_probs"}, kAll, is_off, "use logprobs"},
    {{"prompt_logprobs"}, kAll, never, "use echo and logprobs with /v1/completions"},
    {{"truncate_prompt_tokens"}, kAll, never, "a prompt is never cut; shorten it"},
    {{"lora"}, kAll, is_off, "merge the adapter into the model's file"},
    {{"audio", "prompt_embeds"}, kAll, never, kOnlyText},
    {{"images"}, kCompletions | kConversations, is_off, kImages},
    {{"image_data"}, kAll, is_off, kImages},
    {{"mm_processor_kwargs"}, kAll, is_off, "scale the images yourself"},
    {{"modalities"}, kAll, is_only_text, kOnlyText},
    {{"suffix"}, kAll, is_off, "put the model's fill-in-the-middle tokens in the prompt"},
    {{"web_search_options"}, kAll, never, "offer a tool that searches"},
    {{"mcp_servers"}, kAll, is_off, "connect to them in the client, and offer their tools"},
    {{"functions"}, kAll, is_off, "send them as tools"},
    {{"function_call"}, kAll, names_no_function, "use tools and tool_choice"},
    {{"previous_response_id", "conversation", "thread"}, kAll, never, kStored},
    {{"background"}, kAll, is_off, kStored},
    {{"compaction"}, kMessages, never, "ask for a summary in a message"},

    {{"messages", "system", "instructions", "tools"}, kCompletions, is_off, "use /v1/chat/completions"},
    {{"chat_template", "template", "add_special_tokens"}, kConversations | kGenerate, is_off, kTemplate},
    {{"generation_prompt"}, kAll, is_off, kTemplate},
    {{"raw"}, kConversations, is_off, kTemplate},
    {{"messages", "tools", "context"}, kGenerate, is_off, "send the whole conversation to /api/chat"},
    {{"width", "height", "steps"}, kGenerate, is_off, kOnlyText},
    {{"_debug_render_only"}, kOllama, is_off, "use /v1/messages/count_tokens for the length of a prompt"},
    {{"documents"}, kConversations | kGenerate, is_off, "put them in chat_template_kwargs, or in a message"},
    {{"reasoning_format"},
     kConversations | kGenerate,
     splits_reasoning,
     "reasoning always comes apart from the answer"},
    {{"echo"}, kConversations | kGenerate, is_off, "use /v1/completions"},
    {{"prompt", "input"}, kChat | kMessages | kOllamaChat, is_off, "send the conversation as messages"},
    {{"prompt"}, kResponses, never, kStored},
    {{"messages"}, kResponses, is_off, "send the conversation as input"},
    {{"n", "n_cmpl", "best_of"}, kResponses | kMessages | kOllama, is_one, kOwnRoutes},
    {{"logprobs", "top_logprobs"}, kResponses | kMessages, is_off, kOwnRoutes},
    {{"return_token_ids"}, kResponses | kMessages | kOllama, is_off, kOwnRoutes},
};

void refuse_in(const Value& object, Route route, std::string_view field = {}) {
  for (const Fields& fields : kFields) {
    if ((fields.routes & static_cast<unsigned>(route)) == 0) continue;
    for (const char* name : fields.names) {
      if (name == nullptr) break;
      const auto check = [&](const Value& value) {
        if (value && !fields.asks_nothing(value)) unsupported(value, fields.advice);
      };
      field.empty() ? if_given(object, name, check)
                    : if_given(object, field, [&](const Value& outer) { check(outer[name]); });
    }
  }
}

// Earlier thinking is the chat template's to keep or drop. Claude Code recognises these words, and goes on
// without the strategy.
void refuse_context_edits(const Value& management) {
  if (!management["edits"]) return;
  for (const Value& edit : management["edits"].items()) {
    if (const std::string_view type = edit["type"].text(); !type.starts_with("clear_thinking_"))
      throw Error("Strata does not support the {} context management strategy; edit the history yourself",
                  printable(type));
  }
}

}  // namespace

void refuse_unsupported(const Value& body, Route route) {
  if (route == Route::messages) if_given(body, "context_management", refuse_context_edits);
  refuse_in(body, route);
  refuse_in(body, route, "options");  // Ollama's
  if_given(body, "structured_outputs", [](const Value& formats) {
    for (const auto& [name, value] : formats.members()) {
      const bool is_format = name == "json" || name == "json_object" || name == "choice" || name == "regex";
      if (value && !is_format && !is_off(value)) unsupported(value, kFormats);
    }
  });
}

}  // namespace strata::api
