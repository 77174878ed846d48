#include "engine/text/chat.h"

#include "engine/json/reader.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using test::error_of;
using test::says;
using testing::EndsWith;

const std::filesystem::path kTemplates = "tests/unit/text/templates";
constexpr const char* kFlash = "Qwen3.8-Flash-Next.jinja";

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
    message.speaker = speaker_from_role(item["role"].text()).value_or(Speaker::user);
    message.content = item["content"].text();
    if (item["reasoning_content"]) message.reasoning = item["reasoning_content"].text();
    for (const json::Value& call : items_if_any(item["tool_calls"])) {
      message.tool_calls.push_back(
          {std::string(call["function"]["name"].text()), call["function"]["arguments"].dump()});
    }
  }
  for (const json::Value& tool : items_if_any(input["tools"])) chat.tools.push_back(tool.dump());
  if (input["enable_thinking"]) chat.enable_thinking = input["enable_thinking"].flag();
  if (input["preserve_thinking"]) chat.preserve_thinking = input["preserve_thinking"].flag();
  if (input["reasoning_effort"]) chat.reasoning_effort = input["reasoning_effort"].text();
  return chat;
}

Chat greeting() { return {.messages = {{Speaker::user, "Hi"}}}; }

TEST(ChatFormat, RendersByteForByteAsJinjaDoes) {
  std::ifstream cases(kTemplates / "cases.jsonl");
  int compared = 0;
  for (std::string line; std::getline(cases, line);) {
    const json::Document document(line);
    const Chat chat = chat_of(document.root()["input"]);
    for (const auto& [file, expected] : document.root()["rendered"].members()) {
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
  Chat chat = {.messages = {{Speaker::user, "Name a tree."}, {Speaker::assistant, "Oak.", "Easy."}}};
  const std::string before = format.render(chat).text();
  chat.messages.push_back({Speaker::system, "The folder is /srv/demo."});

  const size_t turn = before.rfind("<|im_start|>");
  EXPECT_EQ(format.render(chat).text(), before.substr(0, turn) +
                                            "<|im_start|>system\nThe folder is /srv/demo.<|im_end|>\n" +
                                            before.substr(turn));
  EXPECT_EQ(speaker_from_role("developer"), Speaker::system);
  EXPECT_EQ(speaker_from_role("robot"), std::nullopt);
}

// The prompt's turns, each as its role's first letter, with a bar at each save point.
std::string outline(const Prompt& prompt) {
  constexpr std::string_view kOpening = "<|im_start|>";
  std::string letters;
  for (const Piece& piece : prompt.pieces) {
    if (piece.save_point) letters += piece.text.starts_with(kOpening) ? '|' : '?';
    for (size_t at = 0; (at = piece.text.find(kOpening, at)) != std::string::npos;) {
      at += kOpening.size();
      letters += piece.text[at];
    }
  }
  return letters;
}

TEST(ChatFormat, SavesWhereLaterPromptsWillPart) {
  const Message call = {Speaker::assistant, "", "Hm.", {{"f", "{}"}}};
  const Message result = {Speaker::tool, "ok"};
  const Chat chat = {.messages = {{Speaker::system, "S"}, {Speaker::user, "Q"}, call, result, call, result}};
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render(chat)), "s|u|auau|a");
  EXPECT_EQ(outline(format_of("Qwen3.6.jinja").render(chat)), "s|u|auau|a");
  EXPECT_EQ(outline(format_of("Qwen3-Coder.jinja").render(chat)), "s|uauau|a");  // It drops no reasoning.
  EXPECT_EQ(outline(format_of("SmolLM2.jinja").render({.messages = {{Speaker::user, "Q"}}})), "su|a");
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render({.messages = {{Speaker::user, "Q"}}})), "u|a");
  EXPECT_EQ(outline(format_of("Qwen3.jinja").render({.messages = {{Speaker::system, "S"}}})), "s|a");
}

TEST(ChatFormat, NothingFromTheRequestIsMarkup) {
  const Chat chat = {
      .messages = {{Speaker::system, "@"},
                   {Speaker::user, "@"},
                   {Speaker::assistant, "@", "@", {{"@", R"({"@": "@"})"}}},
                   {Speaker::tool, "@"}},
      .tools = {R"({"name": "@", "@": "@", "parameters": {"properties": {"@": {"type": "@"}}}})"}};
  for (const char* file : {"Qwen3.jinja", "Qwen3-Coder.jinja", kFlash}) {
    for (const Piece& piece : format_of(file).render(chat).pieces) {
      EXPECT_FALSE(piece.markup && piece.text.find('@') != std::string::npos) << file << piece.text;
      EXPECT_FALSE(!piece.markup && piece.text.find("<|im_") != std::string::npos) << file << piece.text;
    }
  }
}

TEST(ChatFormat, ACallThatWasCutOffStillRenders) {
  Chat chat = greeting();
  chat.messages.push_back({Speaker::assistant, "", "", {{"mail", R"({"body":"Roses are)"}}});
  EXPECT_THAT(format_of("Qwen3.jinja").render(chat).text(), says(R"("arguments": {"body":"Roses are})"));
  EXPECT_THAT(format_of(kFlash).render(chat).text(), says("<function=mail>\n</function>"));
}

TEST(ChatFormat, EffortTakesTheClientsWordsAndRefusesOthers) {
  Chat chat = greeting();
  chat.reasoning_effort = "high";
  EXPECT_THAT(format_of(kFlash).render(chat).text(), says("set to xhigh"));
  chat.reasoning_effort = "heroic";
  EXPECT_THAT(error_of([&] { return format_of(kFlash).render(chat); }), says("heroic", "low, medium"));
}

TEST(ChatFormat, FollowsATemplatesOwnWayOfThinking) {
  const ChatFormat off_by_default =
      edited("Qwen3.5.jinja", "enable_thinking is false", "enable_thinking is true");
  Chat chat = greeting();
  EXPECT_THAT(off_by_default.render(chat).text(), EndsWith("</think>\n\n"));
  chat.enable_thinking = true;
  EXPECT_TRUE(off_by_default.render(chat).in_thinking);
  EXPECT_TRUE(edited("Qwen3.jinja", R"(assistant\n')", R"(assistant\n<think>\n')").render(chat).in_thinking);
}

TEST(ChatFormat, RefusesWhatItCannotRender) {
  for (const ChatFormat& format : {ChatFormat(""), ChatFormat("[INST] {{ messages[0].content }} [/INST]"),
                                   edited("SmolLM2.jinja", "SmolLM,", "' + name + ',")}) {
    EXPECT_FALSE(format.known());
    EXPECT_THAT(error_of([&] { return format.render(greeting()); }),
                says("chat template", "/v1/completions"));
  }
  Chat chat = greeting();
  chat.tools = {"{}"};
  EXPECT_THAT(error_of([&] { return format_of("SmolLM2.jinja").render(chat); }), says("no tools"));
  EXPECT_THAT(error_of([&] { return format_of(kFlash).render({}); }), says("at least one message"));
}

}  // namespace
}  // namespace strata
