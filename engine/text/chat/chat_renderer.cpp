#include "engine/text/chat/chat_renderer.h"

#include <algorithm>

#include "engine/base/json/reader.h"
#include "engine/text/chat/image_markup.h"
#include "engine/text/chat/tool_definition.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace strata::text {
namespace {

using jinja::Dict;
using jinja::Items;
using jinja::Origin;

// Templates in Qwen's manner take a user's turn within these tags for no new query.
constexpr std::string_view kOpenResult = "<tool_response>";
constexpr std::string_view kCloseResult = "</tool_response>";

// No real message starts with this character of the private use area.
constexpr std::string_view kOtherText = "\uF8F0";

// docs/chat-templates.md states these. They grow with the conversation, as its values take up memory.
jinja::Limits limits_for(size_t input_bytes) {
  return {.steps = 50'000'000 + 16 * input_bytes,
          .memory_bytes = (size_t{128} << 20) + 32 * input_bytes,
          .output_bytes = (size_t{1} << 20) + 8 * input_bytes};
}

std::optional<json::Document> parse_arguments(const ToolCall& call) {
  try {
    json::Document arguments(call.arguments);
    return arguments.root().is_object() ? std::optional(std::move(arguments)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Clients send a cut call back for ever, so it must not fail the request.
  }
}

// Removes `ending` from the markup that the pieces end with, if it is there.
bool take_back(std::vector<Piece>& pieces, std::string_view ending) {
  if (ending.empty() || pieces.empty() || !pieces.back().markup || !pieces.back().text.ends_with(ending))
    return false;
  pieces.back().text.resize(pieces.back().text.size() - ending.size());
  return true;
}

std::vector<Piece> pieces_of(const jinja::Text& text, const TemplateCapabilities& capabilities) {
  const bool is_harmony = capabilities.call_opening.starts_with(kHarmonyTurn);
  std::vector<Piece> pieces;
  bool in_empty_turn = false;
  text.for_each_span([&](std::string_view bytes, Origin origin) {
    if (std::exchange(in_empty_turn, origin == kFillsEmptyTurn) &&
        bytes.starts_with(capabilities.user_closing) && take_back(pieces, capabilities.user_opening)) {
      bytes.remove_prefix(capabilities.user_closing.size());
    }
    if (origin == jinja::kTemplate || origin == kRequest) {
      append(pieces, bytes, origin == jinja::kTemplate);
    } else if (origin == kStartsSystemTurn && !capabilities.system_opening.empty() &&
               take_back(pieces, capabilities.user_opening)) {
      append(pieces, capabilities.system_opening, true);
    } else if (origin == kBeforeCall && take_back(pieces, capabilities.call_opening)) {
      if (is_harmony) append(pieces, std::string(kHarmonyTurn).append(kHarmonyComment), true);
      append(pieces, bytes, false);
      append(pieces, (is_harmony ? "<|end|>" : "") + capabilities.call_opening, true);
    }
  });
  return pieces;
}

}  // namespace

std::vector<Piece> write_calls(const CallSyntax& syntax, std::span<const ToolCall> calls) {
  std::vector<Piece> pieces;
  const auto write = [&](std::string_view markup, std::string_view text = {}) {
    append(pieces, markup, true);
    append(pieces, text, false);
  };
  const CallFrame frame = syntax.frame();
  for (const ToolCall& call : calls) {
    write(&call == calls.data() ? frame.before : frame.between);
    const std::optional<json::Document> arguments = parse_arguments(call);
    if (syntax.form == CallForm::xml) {
      write("<function=", call.name);
      for (const auto& [name, value] :
           arguments ? arguments->root().members() : std::vector<json::Value::Member>()) {
        write(">\n<parameter=", name);
        write(">\n", value.is_text() ? std::string(value.text()) : value.dump(json::Spacing::python));
        write("\n</parameter");
      }
      write(">\n</function>");
    } else {
      write("{\"name\": ", json::Writer().value(call.name).take());
      write(", \"arguments\": ", arguments ? arguments->root().dump(json::Spacing::python) : call.arguments);
      write("}");
    }
  }
  if (!calls.empty()) write(frame.after);
  return pieces;
}

ChatRenderer::ChatRenderer(const ChatTemplate& chat_template, const Chat& chat)
    : template_(chat_template), capabilities_(chat_template.capabilities) {
  for (const Role role : {Role::system, Role::user, Role::assistant, Role::tool})
    roles_.push_back(own(name_of(role)));
  numbers_images_ =
      std::ranges::count(chat.variables, std::pair<std::string, std::string>("add_vision_id", "true")) > 0;
  add_messages(chat.messages);
  set_variables(chat);
}

// Messages

void ChatRenderer::add_messages(const std::vector<Message>& messages) {
  for (const Message& source : messages) {
    while (source.role != Role::tool && !postponed_.empty()) add_postponed_call();
    if (source.role == Role::assistant) {
      add_assistant(source);
    } else if (source.role == Role::tool) {
      add_result(content_of(source));
    } else if (source.role == Role::user) {
      source.aside ? add_note(source) : add_user(content_of(source));
    } else if (messages_.size() > leading_systems_) {
      capabilities_.takes_late_system ? void(add(Role::system, given(source.content))) : add_note(source);
    } else if (messages_.empty() ? capabilities_.takes_system : capabilities_.takes_systems) {
      add(Role::system, given(source.content));
      ++leading_systems_;
    } else if (messages_.empty() || (capabilities_.takes_notes && !capabilities_.system_opening.empty())) {
      add_note(source);
    } else {
      extend_last(given(source.content));
    }
    if (!source.name.empty() && last_role_ == source.role)
      messages_[messages_.size() - 1].dict().set(heap_, own("name"), given(source.name));
  }
  while (!postponed_.empty()) add_postponed_call();
  if (capabilities_.needs_user && !has_query_) add_user(Text(heap_, kOtherText, kFillsEmptyTurn));
}

// An aside, or a system message that the template does not take where it stands.
void ChatRenderer::add_note(const Message& note) {
  const Text content = content_of(note);
  if (capabilities_.takes_notes) {
    Text wrapped(heap_, kOpenResult, note.aside ? kHidden : kStartsSystemTurn);
    wrapped.append(heap_,
                   capabilities_.trims ? strip(heap_, content, jinja::Side::both, std::nullopt) : content);
    wrapped.append(heap_, kCloseResult, kHidden);
    add(Role::user, wrapped);
    return;
  }
  last_role_ == Role::user || last_role_ == Role::tool ? extend_last(content) : add_user(content);
  ends_with_note_ = true;
}

void ChatRenderer::add_user(const Text& content) {
  const std::string_view bare = jinja::strip(heap_, content.view());
  if (!bare.starts_with(kOpenResult) || !bare.ends_with(kCloseResult)) has_query_ = true;
  ends_with_note_&& last_role_ == Role::user ? extend_last(content) : void(add(Role::user, content));
}

void ChatRenderer::add_assistant(const Message& source) {
  const bool has_calls = capabilities_.shows_calls && !source.tool_calls.empty();
  const bool moves_text = has_calls && !capabilities_.call_opening.empty();
  Text content = moves_text ? Text() : given_as_assistant(source.content);
  if (has_calls && !capabilities_.shows_text_with_calls && !trimmed(content.view()).empty())
    add(Role::assistant, std::exchange(content, {}));
  if (!capabilities_.shows_calls) {
    for (const Piece& piece : write_calls(template_.traits.syntax.calls, source.tool_calls))
      content.append(heap_, valid_utf8(piece.text), piece.markup ? jinja::kTemplate : kRequest);
  }
  Dict* turn = add(Role::assistant, content);
  if (source.reasoning) set(turn, capabilities_.reasoning_key, given_as_assistant(*source.reasoning));
  unanswered_ = {};
  if (!has_calls) return;
  const std::span<const ToolCall> calls = source.tool_calls;
  if (!capabilities_.shows_parallel_calls) postponed_ = calls.subspan(1);
  const bool has_preamble = moves_text && !trimmed(source.content).empty();
  add_calls(turn, calls.first(calls.size() - postponed_.size()), has_preamble ? source.content : "");
}

void ChatRenderer::add_calls(Dict* turn, std::span<const ToolCall> calls, std::string_view preamble) {
  unanswered_ = {};
  for (const ToolCall& call : calls) unanswered_.push(heap_, call_value(call, std::exchange(preamble, {})));
  set(turn, "tool_calls", unanswered_);
}

void ChatRenderer::add_postponed_call() {
  add_calls(add(Role::assistant, {}), postponed_.first(1));
  postponed_ = postponed_.subspan(1);
}

jinja::Value ChatRenderer::call_value(const ToolCall& call, std::string_view preamble) {
  Text name(heap_, valid_utf8(preamble), kBeforeCall);
  name.append(heap_, given(call.name));
  Dict* function = Dict::make(heap_, 2);
  set(function, "name", name);
  if (const std::optional<json::Document> arguments = parse_arguments(call)) {
    set(function, "arguments", jinja::from_json(heap_, arguments->root(), kRequest));
  } else {
    set(function, "arguments",
        capabilities_.takes_argument_text ? Value(given(call.arguments)) : Dict::make(heap_));
  }
  Dict* value = Dict::make(heap_, 3);
  set(value, "id", own(fmt::format("c{:08}", ++calls_)));  // Some templates demand nine letters or digits.
  set(value, "type", own("function"));
  set(value, "function", function);
  return value;
}

// Results come in the order of their calls.
void ChatRenderer::add_result(const Text& content) {
  if (unanswered_.empty() && !postponed_.empty()) add_postponed_call();
  const bool is_lone = unanswered_.empty() || (last_role_ != Role::assistant && last_role_ != Role::tool);
  if (!capabilities_.shows_results || (is_lone && !capabilities_.takes_lone_results)) {
    add_user(content);
    ends_with_note_ = true;
    return;
  }
  Dict* result = add(Role::tool, content);
  if (unanswered_.empty()) return;
  const auto field = [&](const Value& owner, std::string_view key) {
    return subscript(heap_, owner, own(key));
  };
  set(result, "tool_call_id", field(unanswered_[0], "id"));
  set(result, "name", field(field(unanswered_[0], "function"), "name"));
  unanswered_ = unanswered_.part(1, unanswered_.size());
}

Dict* ChatRenderer::add(Role role, const Text& content) {
  Dict* added = message(role, content);
  messages_.push(heap_, added);
  last_role_ = role;
  ends_with_note_ = false;
  return added;
}

void ChatRenderer::extend_last(const Text& content) {
  const Value last = messages_[messages_.size() - 1];
  Text whole = subscript(heap_, last, content_key_).text();
  if (!whole.empty()) whole.append(heap_, "\n\n", kRequest);
  whole.append(heap_, content);
  last.dict().set(heap_, content_key_, whole);
}

Dict* ChatRenderer::message(Role role, const Text& content) {
  Dict* made = Dict::make(heap_, 2);
  made->set(heap_, role_key_, roles_[static_cast<size_t>(role)]);
  made->set(heap_, content_key_, content);
  return made;
}

jinja::Text ChatRenderer::given(std::string_view text) { return {heap_, valid_utf8(text), kRequest}; }

// It writes what Qwen's templates write for a list of parts, so that the content can stay one text.
jinja::Text ChatRenderer::content_of(const Message& source) {
  const std::string_view text = source.content;
  Text whole;
  size_t done = 0;
  for (const size_t offset : source.images) {
    whole.append(heap_, valid_utf8(text.substr(done, offset - done)), kRequest);
    if (numbers_images_) whole.append(heap_, fmt::format("Picture {}: ", ++images_));
    whole.append(heap_, kImageMarkup);
    done = offset;
  }
  whole.append(heap_, valid_utf8(text.substr(done)), kRequest);
  return whole;
}

// A template with channels would cut out, or refuse, text that only spells their markers.
jinja::Text ChatRenderer::given_as_assistant(std::string_view text) {
  Text whole;
  for (size_t at = 0;
       template_.traits.syntax.calls.has_channels() && (at = text.find("channel", 1)) != text.npos;
       text.remove_prefix(at)) {
    whole.append(heap_, valid_utf8(text.substr(0, at)), kRequest);
    if (text[at - 1] == '<' || text[at - 1] == '|') whole.append(heap_, " ", kHidden);
  }
  whole.append(heap_, valid_utf8(text), kRequest);
  return whole;
}

// The other variables

void ChatRenderer::set_variables(const Chat& chat) {
  const auto parsed = [&](std::string_view text) {
    return jinja::from_json(heap_, json::Document(text).root(), kRequest);
  };
  if (template_.tokens.bos) set(variables_, "bos_token", own(*template_.tokens.bos));
  if (template_.tokens.eos) set(variables_, "eos_token", own(*template_.tokens.eos));
  set(variables_, "documents", Value::none());
  const CallForm form = template_.traits.syntax.calls.form;
  // Harmony's prompt cannot turn thinking off, and this comes nearest.
  if (form == CallForm::harmony && chat.enable_thinking == false)
    set(variables_, "reasoning_effort", own("low"));
  for (const auto& [name, text] : chat.variables) {
    name == "add_generation_prompt" ? void(add_generation_prompt_ = parsed(text))
                                    : set(variables_, name, parsed(text));
  }

  Items tools;
  for (const std::string& tool : chat.tools) tools.push(heap_, tool_definition(heap_, tool, form));
  set(variables_, "tools", tools.empty() && !capabilities_.needs_tool_list ? Value::none() : tools);
  if (chat.enable_thinking) set(variables_, "enable_thinking", *chat.enable_thinking);
  if (chat.reasoning_effort) {
    const size_t level = std::ranges::find(kEfforts, *chat.reasoning_effort) - kEfforts.begin();
    set(variables_, "reasoning_effort",
        level < kEfforts.size() ? own(capabilities_.efforts[level]) : given(*chat.reasoning_effort));
  }
}

// Rendering

std::vector<Piece> ChatRenderer::prompt() { return render(messages_, add_generation_prompt_); }
std::vector<Piece> ChatRenderer::history() { return render(messages_, false); }

std::vector<Piece> ChatRenderer::other_conversation() {
  Items messages = messages_.part(0, leading_systems_);
  messages.push(heap_, message(Role::user, given(kOtherText)));
  return render(messages, true);
}

std::vector<Piece> ChatRenderer::next_question() {
  Items messages = messages_;
  for (const Role role : {Role::assistant, Role::user})
    messages.push(heap_, message(role, given(kOtherText)));
  return render(messages, true);
}

std::vector<Piece> ChatRenderer::render(const Items& messages, const Value& add_generation_prompt) {
  set(variables_, "messages", messages);
  set(variables_, "add_generation_prompt", add_generation_prompt);
  jinja::Heap work(limits_for(heap_.bytes()));
  return pieces_of(template_.program.render(*variables_, work), capabilities_);
}

}  // namespace strata::text
