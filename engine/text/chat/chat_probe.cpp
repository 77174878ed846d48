// Learns a template's ways by rendering samples. Publishers edit templates, so its source is never searched.
#include <algorithm>
#include <cstdlib>

#include "engine/base/strings.h"
#include "engine/text/chat/chat_renderer.h"

namespace strata::text {
namespace {

// The samples' words, which no template has of its own.
constexpr const char* kRule = "Quillon";
constexpr const char* kOtherRule = "Sabaton";
constexpr const char* kQuestion = "Vambrace";
constexpr const char* kOtherQuestion = "Rondel";
constexpr const char* kAnswer = "Pauldron";
constexpr const char* kThought = "Gorget";
constexpr const char* kResult = "Cuisse";
constexpr const char* kTool = "whet_glaive";
constexpr const char* kArguments = R"({"edge": "Fuller"})";
constexpr const char* kDefinition =
    R"({"type": "function", "function": {"name": "whet_glaive", "description": "Whets.", "parameters": {)"
    R"("type": "object", "properties": {"edge": {"type": "string", "description": "Which."}}, )"
    R"("required": ["edge"]}}})";

Message system(const char* content = kRule) { return {Role::system, content}; }
Message user(const std::string& content = kQuestion) { return {Role::user, content}; }
Message answer() { return {Role::assistant, kAnswer}; }
Message result() { return {Role::tool, kResult}; }
Message calls(size_t count, const char* arguments = kArguments) {
  return {.role = Role::assistant, .tool_calls = std::vector(count, ToolCall{kTool, arguments})};
}

bool has(std::string_view text, std::string_view word) { return text.find(word) != kNowhere; }

bool has_in_order(std::string_view text, std::initializer_list<std::string_view> words) {
  size_t at = 0;
  for (const std::string_view word : words) at = text.find(word, at);
  return at != kNowhere;
}

// Each is empty if the word is not there.
std::string before(std::string_view text, std::string_view word) {
  return std::string(text.substr(0, has(text, word) ? text.find(word) : 0));
}
std::string after(std::string_view text, std::string_view word) {
  return has(text, word) ? std::string(text.substr(text.find(word) + word.size())) : "";
}

std::string without_spaces(std::string text) {
  std::erase_if(text, [](char byte) { return byte == ' ' || byte == '\n' || byte == '\t'; });
  return text;
}

// The <tag> at one end of a text, or nothing.
std::string first_tag(std::string_view text) {
  return std::string(text.substr(0, text.starts_with('<') ? text.find('>') + 1 : 0));
}
std::string last_tag(std::string_view text) {
  return text.ends_with('>') && has(text, "<") ? std::string(text.substr(text.rfind('<'))) : "";
}

// The syntax in which `turn` has these calls, if it is one that Strata reads. `plain` is a turn with an
// answer: a tag that it has too belongs to the turn, not to the calls.
std::optional<CallSyntax> syntax_of(const std::string& turn, const std::string& plain,
                                    std::span<const ToolCall> made) {
  const auto written = [](const CallSyntax& syntax, std::span<const ToolCall> some) {
    return without_spaces(joined(write_calls(syntax, some)));
  };
  const auto frames_turn = [&](const std::string& tag) { return !tag.empty() && has(plain, tag); };
  for (const CallForm form : {CallForm::json_list, CallForm::json, CallForm::xml}) {
    const bool is_list = form == CallForm::json_list;
    const std::string body = written({form, "", ""}, is_list ? made : made.first(1));
    CallSyntax syntax{form, last_tag(before(turn, body)), first_tag(after(turn, body))};
    if (frames_turn(syntax.close)) syntax.close.clear();
    if (syntax.open.empty() || frames_turn(syntax.open) || (syntax.close.empty() && !is_list)) continue;

    const std::string all = written(syntax, made);
    const std::string rest = after(turn, all);
    const std::string previous = last_tag(before(turn, all));
    if (has(turn, all) && (previous.empty() || frames_turn(previous)) &&
        (rest.empty() || frames_turn(first_tag(rest))))
      return syntax;
  }
  return std::nullopt;
}

// Whether a call stands in the place of an answer, in Llama 3's words.
bool is_bare(const std::string& turn, const std::string& plain) {
  const std::string call =
      fmt::format(R"({{"name":"{}","parameters":{}}})", kTool, without_spaces(kArguments));
  return has(plain, kAnswer) && turn == before(plain, kAnswer) + call + after(plain, kAnswer);
}

// For a template that renders no calls: the syntax that it asks the model for.
std::optional<CallSyntax> syntax_asked_for(std::string_view prompt) {
  CallSyntax qwen;
  // Granite 3.1 is asked for its control token, but spells out Qwen's tag. Shown that token in an earlier
  // turn, it leaves the marker out of its next call.
  CallSyntax granite{CallForm::json_list, qwen.open, "", "<|tool_call|>"};
  if (has(prompt, granite.other_open)) return granite;
  if (has_in_order(prompt, {qwen.open, "<function=", "<parameter=", qwen.close})) return qwen;
  if (has_in_order(prompt, {qwen.open, "\"name\"", "\"arguments\"", qwen.close}))
    return CallSyntax{CallForm::json};
  return std::nullopt;
}

class Prober {
 public:
  explicit Prober(ChatTemplate& subject)
      : template_(subject), capabilities_(subject.capabilities), traits_(subject.traits) {}

  // Each step's samples are adapted to what the earlier ones have found.
  void run() {
    capabilities_.needs_tool_list = prompt({{user()}}).empty();
    try {
      capabilities_.shows_messages =
          has(joined(ChatRenderer(template_, {.messages = {user()}}).prompt()), kQuestion);
    } catch (const jinja::Raised&) {
      capabilities_.shows_messages = true;  // It may want something that a request supplies, and will say so.
    }
    find_turns();
    if (!find_channels()) find_thinking();
    find_efforts();
    find_calls();
    find_system_messages();
  }

 private:
  // Each is empty if the template fails.
  [[nodiscard]] std::string prompt(const Chat& chat) const { return rendered(chat, &ChatRenderer::prompt); }
  [[nodiscard]] std::string history(const Chat& chat) const { return rendered(chat, &ChatRenderer::history); }

  [[nodiscard]] std::string rendered(const Chat& chat, std::vector<Piece> (ChatRenderer::*how)()) const {
    try {
      return joined((ChatRenderer(template_, chat).*how)());
    } catch (const Error&) {
      return "";
    }
  }

  void find_turns() {
    const std::string answer_closing = after(history({{user(), answer()}}), kAnswer);
    const std::string sequel = after(history({{user(), answer(), user(kOtherQuestion)}}), kAnswer);
    if (sequel.starts_with(answer_closing)) {
      capabilities_.user_opening = before(sequel.substr(answer_closing.size()), kOtherQuestion);
      capabilities_.user_closing = after(sequel, kOtherQuestion);
    }
    const std::string padded = fmt::format("\t{}\t", kQuestion);
    capabilities_.trims = !has(history({{user(padded)}}), padded);

    const std::string ruled = history({{system(), user()}});
    const std::string opening =
        before(capabilities_.user_opening, "user") + "system" + after(capabilities_.user_opening, "user");
    if (has(capabilities_.user_opening, "user") && has(ruled, opening) &&
        after(ruled, kRule).starts_with(capabilities_.user_closing))
      capabilities_.system_opening = opening;
  }

  // These two have more to them than markers, so they are recognised and not learnt.
  bool find_channels() {
    const std::string question = prompt({{user()}});
    const std::string called = after(history({{user(), calls(1)}, {kDefinition}}), kQuestion);
    const auto call_from = [&](std::string_view marker) {
      const std::string lead = before(called, kTool);
      return has(lead, marker) ? lead.substr(lead.rfind(marker)) : "";
    };
    if (question.ends_with(kHarmonyTurn) && has(history({{user(), answer()}}) + called, "<|channel|>")) {
      traits_.syntax = {{"<|channel|>analysis<|message|>", "<|end|>"}, {CallForm::harmony, "", ""}};
      capabilities_.call_opening = call_from(kHarmonyTurn);
      capabilities_.reasoning_key = "thinking";
      capabilities_.user_opening = "<|start|>user<|message|>";
      capabilities_.user_closing = "<|end|>";
      capabilities_.system_opening = "<|start|>developer<|message|>";
    } else if (has(called, fmt::format("<|tool_call>call:{}{{", kTool))) {
      traits_.syntax = {{"<|channel>thought\n", "\n<channel|>"}, {CallForm::gemma, "", ""}};
      traits_.skips_thinking = !has(question, kGemmaThinks);
      capabilities_.call_opening = call_from("<|tool_call>");
    }
    return traits_.thinks = traits_.syntax.calls.has_channels();
  }

  void find_thinking() {
    const auto opening_of_reply = [&](std::optional<bool> thinking) {
      return after(prompt({.messages = {user()}, .enable_thinking = thinking}), kQuestion);
    };
    ReasoningSyntax& syntax = traits_.syntax.reasoning;
    const std::string turn =
        after(history({.messages = {user(), {Role::assistant, kAnswer, kThought}}, .enable_thinking = true}),
              kQuestion);
    const std::string lead = before(turn, kThought);
    const ReasoningSyntax shown{lead.substr(std::min(lead.rfind('<'), lead.size())),
                                before(after(turn, kThought), kAnswer)};
    const bool is_word = !shown.open().empty() && shown.open() == without_spaces(shown.opening);
    if (is_word && !shown.close().empty() && shown.close() == last_tag(shown.close())) {
      syntax = shown;
      traits_.thinks = true;
    } else {  // It shows no reasoning, but may open the usual block, or cut one out of an earlier answer.
      const Message inline_thought{Role::assistant, syntax.opening + kThought + syntax.closing + kAnswer};
      const std::string later = history({{user(), inline_thought, user(kOtherQuestion)}});
      traits_.thinks = (has(later, kAnswer) && !has(later, kThought)) ||
                       has(opening_of_reply(true) + opening_of_reply(false), syntax.open());
    }
    traits_.skips_thinking =
        traits_.thinks && trimmed(opening_of_reply(std::nullopt)).ends_with(syntax.close());
  }

  // A template refuses a word that it does not know, or ignores it, or passes it on to the model. Unless it
  // refuses them, low, medium and high are always its words: one of them may be its default, which changes
  // nothing.
  void find_efforts() {
    const auto with = [&](std::string_view effort) {
      return prompt({.messages = {user()}, .enable_thinking = true, .reasoning_effort = std::string(effort)});
    };
    const std::string unknown = with(kRule);
    std::vector<size_t> known;
    for (size_t level = 0; level < kEfforts.size(); ++level) {
      const std::string text = with(kEfforts[level]);
      const bool is_common = level >= 1 && level <= 3;
      const bool passes_on = has(unknown, kRule + 1);  // In either case of its first letter.
      if (!text.empty() && (is_common || (text != unknown && !passes_on))) known.push_back(level);
    }
    constexpr std::array<int, kEfforts.size()> kHeights = {0, 1, 11, 20, 22, 23};  // Three groups.
    for (size_t level = 0; level < kEfforts.size() && !known.empty(); ++level) {
      const auto distance = [&](size_t other) { return std::abs(kHeights[other] - kHeights[level]); };
      capabilities_.efforts[level] = kEfforts[std::ranges::min(known, {}, distance)];
    }
  }

  void find_calls() {
    const auto turn = [&](const Message& message) {
      return without_spaces(after(history({{user(), message}, {kDefinition}}), kQuestion));
    };
    const Message made =
        calls(has(after(turn(calls(2)), "Fuller"), "Fuller") ? 2 : 1);  // Some show only one.
    const std::string offer = prompt({{user()}, {kDefinition}});
    const bool shows_calls = has(turn(made), "Fuller");
    std::optional<CallSyntax> syntax = traits_.syntax.calls;
    if (!shows_calls && syntax->has_channels()) {
      syntax.reset();
    } else if (!traits_.thinks && is_bare(turn(calls(1)), turn(answer()))) {
      syntax = {CallForm::bare_json, "", ""};
    } else if (!syntax->has_channels()) {
      syntax = shows_calls ? syntax_of(turn(made), turn(answer()), made.tool_calls) : syntax_asked_for(offer);
    }
    if (!traits_.syntax.calls.has_channels())
      traits_.syntax.calls = syntax.value_or(CallSyntax{CallForm::json});

    Message explained = calls(1);
    explained.content = kAnswer;
    capabilities_.shows_text_with_calls = has(turn(explained), kAnswer);
    capabilities_.shows_calls = shows_calls;
    capabilities_.shows_parallel_calls = made.tool_calls.size() > 1;
    capabilities_.takes_argument_text = has(turn(calls(1, R"({"edge": "Ful)")), "Ful");
    const std::string answered = prompt({{user(), calls(1), result()}, {kDefinition}});
    // Gemma 4's first template shows results in a turn that the model does not know.
    const bool is_gemma = traits_.syntax.calls.form == CallForm::gemma;
    capabilities_.shows_results = has_in_order(answered, {is_gemma ? "<|tool_response>" : "", kResult});
    capabilities_.takes_lone_results = has(prompt({{user(), answer(), result()}}), kResult);

    using enum ChatTraits::Tools;
    traits_.tools = !has(offer, kTool) || !capabilities_.shows_results ? not_shown
                    : syntax                                           ? usable
                                                                       : unknown_syntax;
  }

  void find_system_messages() {
    TemplateCapabilities found = capabilities_;
    found.takes_system = has(prompt({{system(), user()}}), kRule);
    found.takes_systems = has_in_order(prompt({{system(), system(kOtherRule), user()}}), {kRule, kOtherRule});
    found.takes_late_system = has_in_order(prompt({{user(), answer(), system(), user(kOtherQuestion)}}),
                                           {kAnswer, kRule, kOtherQuestion});
    const std::string alone = prompt({{system()}});
    found.needs_user = !has(alone, kRule) || alone == history({{system()}});

    const Message note{.content = kRule, .aside = true};
    Chat task{.messages = {user(), calls(1), result()}, .tools = {kDefinition}, .enable_thinking = true};
    task.messages[1].reasoning = kThought;
    const bool keeps_thought = has(prompt(task), kThought);
    task.messages.push_back(note);
    found.takes_notes = has_in_order(prompt(task), {keeps_thought ? kThought : "", kResult, kRule}) &&
                        has_in_order(prompt({{user(), note}}), {kQuestion, kRule});
    capabilities_ = std::move(found);
  }

  const ChatTemplate& template_;
  TemplateCapabilities& capabilities_;
  ChatTraits& traits_;
};

}  // namespace

void probe(ChatTemplate& chat_template) { Prober(chat_template).run(); }

}  // namespace strata::text
