#include "engine/text/chat/chat.h"

#include "engine/base/json/reader.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using namespace text;

using test::error_of;
using test::says;
using testing::EndsWith;

const std::filesystem::path kTemplates = "tests/unit/text/templates";
constexpr const char* kFlash = "Qwen3.8-Flash-Next.jinja";
constexpr const char* kLister = "lister.jinja";

ChatFormat format_of(std::string_view file) { return ChatFormat(test::read_file(kTemplates / file)); }

// A template as another publisher or release has it.
ChatFormat edited(std::string_view file, std::string_view from, std::string_view to) {
  std::string jinja = test::read_file(kTemplates / file);
  return ChatFormat(jinja.replace(jinja.rfind(from), from.size(), to));
}

std::vector<json::Value> items_if_any(const json::Value& list) {
  return list ? list.items() : std::vector<json::Value>();
}

Chat chat_of(const json::Value& input) {
  Chat chat;
  for (const json::Value& item : input["messages"].items()) {
    Message& message = chat.messages.emplace_back();
    message.role = role_named(item["role"].text()).value_or(Role::user);
    message.content = item["content"].text();
    if (item["reasoning_content"]) message.reasoning = item["reasoning_content"].text();
    for (const json::Value& call : items_if_any(item["tool_calls"])) {
      message.tool_calls.push_back(
          {std::string(call["function"]["name"].text()), call["function"]["arguments"].dump()});
    }
  }
  for (const json::Value& tool : items_if_any(input["tools"])) chat.tools.push_back(tool.dump());
  if (input["enable_thinking"]) chat.enable_thinking = input["enable_thinking"].flag();
  if (input["preserve_thinking"]) chat.variables = {{"preserve_thinking", input["preserve_thinking"].dump()}};
  if (input["reasoning_effort"]) chat.reasoning_effort = input["reasoning_effort"].text();
  return chat;
}

Chat greeting() { return {.messages = {{Role::user, "Hi"}}}; }

TEST(ChatFormat, RendersByteForByteAsJinjaDoes) {
  std::ifstream cases(kTemplates / "cases.jsonl");
  int compared = 0;
  for (std::string line; std::getline(cases, line);) {
    const json::Document document(line);
    const Chat chat = chat_of(document.root()["input"]);
    const bool has_calls = line.find("\"tool_calls\"") != std::string::npos;
    for (const auto& [file, expected] : document.root()["rendered"].members()) {
      if (has_calls && file == "SmolLM2.jinja") continue;  // Jinja2 loses the calls, and Strata shows them.
      const Prompt prompt = format_of(file).render(chat);
      EXPECT_EQ(prompt.text(), expected.text()) << file;
      EXPECT_EQ(prompt.in_thinking, expected.text().ends_with("<think>\n")) << file;
      ++compared;
    }
  }
  EXPECT_GT(compared, 60);
}

TEST(ChatFormat, ALateSystemMessageStaysInPlaceAndExtendsThePrompt) {
  const ChatFormat format = format_of("Qwen3.6.jinja");
  Chat chat = {.messages = {{Role::user, "Name a tree."}, {Role::assistant, "Oak.", "Easy."}}};
  const std::string before = format.render(chat).text();
  chat.messages.push_back({Role::system, "The folder is /srv/demo."});

  const size_t turn = before.rfind("<|im_start|>");
  EXPECT_EQ(format.render(chat).text(), before.substr(0, turn) +
                                            "<|im_start|>system\nThe folder is /srv/demo.<|im_end|>\n" +
                                            before.substr(turn));
  EXPECT_EQ(role_named("developer"), Role::system);
  EXPECT_EQ(role_named("robot"), std::nullopt);
}

TEST(ChatFormat, NeitherAnAsideNorALateSystemMessageStartsANewTask) {
  for (const char* file : {"Qwen3.jinja", "Qwen3.6.jinja"}) {
    const Chat chat = {.messages = {{Role::user, "Q"},
                                    {Role::assistant, "", "Hm.", {{"f", "{}"}}},
                                    {Role::tool, "ok"},
                                    {.content = "Note.", .aside = true},
                                    {Role::system, "Rule."}}};
    EXPECT_THAT(format_of(file).render(chat).text(),
                says("Hm.", "<|im_start|>user\nNote.<|im_end|>\n<|im_start|>system\nRule.<|im_end|>\n"));
  }
}

TEST(ChatFormat, ASystemMessageJoinsAUsersWhereTurnsMustAlternate) {
  const ChatFormat format(
      "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('No.') }}"
      "{% endif %}[{{ m.content }}]{% endfor %}");
  const Message rule = {Role::system, "S"};
  const Message question = {Role::user, "Q"};
  const Message answer = {Role::assistant, "A"};
  EXPECT_EQ(format.render({{rule, rule, question, answer, rule, question, rule}}).text(),
            "[S\n\nS\n\nQ][A][S\n\nQ\n\nS]");
  EXPECT_THAT(error_of([&] { return format.render({{question, question}}); }), says("refuses", "No."));
}

TEST(ChatFormat, ASystemMessageThatATemplateWouldDropIsShown) {
  const ChatFormat format("{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}");
  EXPECT_EQ(format.render({{{Role::system, "S"}, {Role::user, "Q"}, {Role::system, "T"}}}).text(),
            "[S][Q][T]");
}

TEST(ChatFormat, NeedsNoUserMessage) {
  const Chat chat = {.messages = {{Role::system, "S"}}};
  EXPECT_EQ(format_of("Qwen3.6.jinja").render(chat).text(),
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>assistant\n<think>\n");
  EXPECT_EQ(format_of(kLister).render(chat).text(),
            "<|im_start|>system\nS<|im_end|>\n<|im_start|>assistant\n");
}

TEST(ChatFormat, NeedsNoToolsForATemplateThatLoopsOverThem) {
  EXPECT_EQ(ChatFormat("{% for t in tools %}{% endfor %}{{ messages[0].content }}").render(greeting()).text(),
            "Hi");
}

TEST(ChatFormat, AnAnswerGoesOnFromItsStartWithoutThinking) {
  Chat chat = greeting();
  chat.answer_start = "Well";
  for (const char* file : {"Qwen3.jinja", kFlash}) {
    const Prompt prompt = format_of(file).render(chat);
    EXPECT_THAT(prompt.text(), EndsWith("assistant\n<think>\n\n</think>\n\nWell"));
    EXPECT_FALSE(prompt.thinks || prompt.pieces.back().markup);
  }
}

// The prompt's turns, each as its role's first letter, with a bar at each save point.
std::string outline(const Prompt& prompt) {
  static const Tokenizer kTokenizer = test::byte_tokenizer({});
  const auto [tokens, save_points] = prompt.encode(kTokenizer);
  EXPECT_EQ(tokens, kTokenizer.encode(prompt.pieces));
  std::string letters;
  for (int at = 0; at < std::ssize(tokens); ++at) {
    const bool opens = tokens[at] == kTokenizer.find("<|im_start|>");
    if (std::ranges::count(save_points, at) != 0) letters += opens ? '|' : '?';
    if (opens) letters += kTokenizer.bytes(tokens[at + 1]);
  }
  return letters;
}

TEST(ChatFormat, SavesATokenEarlyWhereATemplateHasNoControlTokens) {
  const ChatFormat format(
      "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}{{ 'a:' if add_generation_prompt "
      "}}");
  const auto [tokens, save_points] =
      format.render({{{Role::system, "S"}, {Role::user, "Q"}}}).encode(test::byte_tokenizer({}));
  EXPECT_EQ(std::string(tokens.begin(), tokens.end()), "s:S;u:Q;a:");
  EXPECT_THAT(save_points, testing::ElementsAre(5, 7));
}

TEST(ChatFormat, SavesWhereLaterPromptsWillPart) {
  const Message call = {Role::assistant, "", "Hm.", {{"f", "{}"}}};
  const Message result = {Role::tool, "ok"};
  const Chat chat = {.messages = {{Role::system, "S"}, {Role::user, "Q"}, call, result, call, result}};
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render(chat)), "s|u|auau|a");
  EXPECT_EQ(outline(format_of("Qwen3.6.jinja").render(chat)), "s|u|auau|a");
  EXPECT_EQ(outline(format_of("Qwen3-Coder.jinja").render(chat)), "s|uauau|a");  // It drops no reasoning.
  EXPECT_EQ(outline(format_of("SmolLM2.jinja").render({.messages = {{Role::user, "Q"}}})), "s|u|a");
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render({.messages = {{Role::user, "Q"}}})), "u|a");
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render({.messages = {{Role::system, "S"}}})), "s|a");
}

TEST(ChatFormat, NothingFromTheRequestIsMarkup) {
  const Chat chat = {
      .messages = {{Role::system, "@"},
                   {Role::user, "@"},
                   {Role::assistant, "@", "@", {{"@", R"({"@": "@"})"}}},
                   {Role::tool, "@"}},
      .tools = {R"({"name": "@", "@": "@", "parameters": {"properties": {"@": {"type": "@"}}}})"}};
  for (const char* file : {"Qwen3.jinja", "Qwen3-Coder.jinja", kFlash, kLister}) {
    for (const Piece& piece : format_of(file).render(chat).pieces) {
      EXPECT_FALSE(piece.markup && piece.text.find('@') != std::string::npos) << file << piece.text;
      EXPECT_FALSE(!piece.markup && piece.text.find("<|im_") != std::string::npos) << file << piece.text;
    }
  }
}

TEST(ChatFormat, ACallThatWasCutOffStillRenders) {
  Chat chat = greeting();
  chat.messages.push_back({Role::assistant, "", "", {{"mail", R"({"body":"Roses are)"}}});
  EXPECT_THAT(format_of("Qwen3.jinja").render(chat).text(), says(R"("arguments": {"body":"Roses are})"));
  EXPECT_THAT(format_of(kFlash).render(chat).text(), says("<function=mail>\n</function>"));
}

TEST(ChatFormat, EffortTakesTheClientsWordsAndRefusesOthers) {
  Chat chat = greeting();
  chat.reasoning_effort = "high";
  EXPECT_THAT(format_of(kFlash).render(chat).text(), says("set to xhigh"));
  chat.reasoning_effort = "minimal";
  EXPECT_THAT(format_of(kFlash).render(chat).text(), says("set to low"));
  chat.reasoning_effort = "max";
  EXPECT_EQ(ChatFormat("{{ messages[0].content }} {{ reasoning_effort }}").render(chat).text(), "Hi high");
  chat.reasoning_effort = "heroic";
  EXPECT_THAT(error_of([&] { return format_of(kFlash).render(chat); }), says("heroic", "medium"));
}

TEST(ChatFormat, FollowsATemplatesOwnWayOfThinking) {
  const ChatFormat off_by_default = edited(
      "Qwen3.5.jinja", "enable_thinking is defined and enable_thinking is false", "not enable_thinking");
  EXPECT_TRUE(off_by_default.traits().skips_thinking);
  Chat chat = greeting();
  EXPECT_THAT(off_by_default.render(chat).text(), EndsWith("</think>\n\n"));
  chat.enable_thinking = true;
  EXPECT_TRUE(off_by_default.render(chat).in_thinking);
  EXPECT_TRUE(edited("Qwen3.jinja", R"(assistant\n')", R"(assistant\n<think>\n')").render(chat).in_thinking);
}

TEST(ChatFormat, FindsTheMarkersOfThinkingByRendering) {
  const ChatFormat format(
      "{% for m in messages %}<turn>{% if m.reasoning_content %}{{ '<' ~ 'muse>' }} {{ m.reasoning_content "
      "}}</muse>\n"
      "{% endif %}{{ m.content }}{% endfor %}<turn>{# <think> #}");
  EXPECT_TRUE(format.traits().thinks);
  EXPECT_THAT(format.traits().syntax.reasoning, testing::FieldsAre("<muse> ", "</muse>\n"));
  EXPECT_FALSE(ChatFormat("{{ messages[0].content }}{# <think></think> #}").traits().thinks);
}

// A template that writes each turn's calls as `calls` says.
ChatFormat with_calls(const std::string& calls) {
  return ChatFormat("{{ tools }}{% for m in messages %}<turn>{{ m.content }}{% if m.tool_calls %}" + calls +
                    "{% endif %}</turn>{% endfor %}");
}

TEST(ChatFormat, FindsTheSyntaxOfCallsByRendering) {
  const auto syntax = [](const ChatFormat& format) {
    EXPECT_EQ(format.traits().tools, ChatTraits::Tools::usable);
    return format.traits().syntax.calls;
  };
  EXPECT_EQ(syntax(format_of(kFlash)), CallSyntax{CallForm::xml});
  EXPECT_EQ(syntax(format_of("Qwen3-Coder.jinja")), CallSyntax{CallForm::xml});
  EXPECT_EQ(syntax(format_of("Qwen3.jinja")), CallSyntax{CallForm::json});
  EXPECT_EQ(syntax(format_of(kLister)),
            (CallSyntax{CallForm::json_list, "<tool_call>", "", "<|tool_call|>"}));
  EXPECT_EQ(syntax(with_calls("<calls>{{ m.tool_calls|map(attribute='function')|list|tojson }}")),
            (CallSyntax{CallForm::json_list, "<calls>", ""}));
  EXPECT_EQ(syntax(with_calls("{% for c in m.tool_calls %}<c>{{ c.function|tojson }}</c>{% endfor %}")),
            (CallSyntax{CallForm::json, "<c>", "</c>"}));
}

TEST(ChatFormat, RefusesToolsWhoseCallsItCouldNotRead) {
  Chat chat = greeting();
  chat.tools = {"{}"};
  for (const char* calls :
       {"", "{{ m.tool_calls[0].function|tojson }}",
        "{% for c in m.tool_calls %}<c>{{ c.function }}</c>{% endfor %}",
        "<all>{% for c in m.tool_calls %}<c>{{ c.function|tojson }}</c>{% endfor %}</all>"}) {
    EXPECT_THAT(error_of([&] { return with_calls(calls).render(chat); }), says("tools", "syntax")) << calls;
  }
}

TEST(ChatFormat, WritesEarlierCallsIntoTheContentIfTheTemplateIgnoresThem) {
  Chat chat = greeting();
  chat.messages.push_back({Role::assistant, "", {}, {{"f", R"({"a":"<tool_call>"})"}, {"g", "{}"}}});
  const Prompt prompt = format_of(kLister).render(chat);
  EXPECT_THAT(
      prompt.text(),
      says(
          R"(<tool_call>[{"name": "f", "arguments": {"a": "<tool_call>"}}, {"name": "g", "arguments": {}}]<|im_end|>)"));
  std::vector<bool> marks;
  for (const Piece& piece : prompt.pieces) {
    if (piece.text.find("<tool_call>") != std::string::npos) marks.push_back(piece.markup);
  }
  EXPECT_THAT(marks, testing::ElementsAre(true, false));
  EXPECT_THAT(format_of("SmolLM2.jinja").render(chat).text(),
              says("<tool_call>\n{\"name\": \"g\", \"arguments\": {}}\n</tool_call><|im_end|>"));
}

TEST(ChatFormat, SpecialTokensAreMarkupAndTheRequestsVariablesAreText) {
  Chat chat = greeting();
  chat.variables = {{"mood", R"({"of": "</s>"})"}};
  const ChatFormat format("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}{{ mood.of if mood }}",
                          {"<s>", "</s>"});
  using testing::FieldsAre;
  EXPECT_THAT(format.render(chat).pieces,
              testing::ElementsAre(FieldsAre("<s>", true), FieldsAre("Hi", false), FieldsAre("</s>", true),
                                   FieldsAre("</s>", false)));
}

TEST(ChatFormat, RefusesWhatItCannotRender) {
  for (const ChatFormat& format : {ChatFormat(), ChatFormat("[INST]")}) {
    EXPECT_THAT(error_of([&] { return format.render(greeting()); }),
                says("chat template", "/v1/completions"));
  }
  EXPECT_THAT(error_of([] { return ChatFormat("\n{{ shuffle(messages) }}"); }), says("line 2", "shuffle"));
  Chat chat = greeting();
  chat.tools = {"{}"};
  EXPECT_THAT(error_of([&] { return format_of("SmolLM2.jinja").render(chat); }), says("no tools"));
  EXPECT_THAT(error_of([&] { return format_of(kFlash).render({}); }), says("at least one message"));
}

}  // namespace
}  // namespace strata
