// Conversations for the templates of gpt-oss, Gemma 4 and Llama 3.
#include "engine/text/chat/chat.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/checks.h"

namespace strata {
namespace {

using namespace text;

using test::says;
using testing::EndsWith;

ChatFormat marked_format(std::string_view name) {
  return ChatFormat(test::read_file(fmt::format("tests/unit/text/templates/{}.jinja", name)));
}

constexpr const char* kTool = R"({"function": {"name": "f", "parameters": {"properties": {
    "description": {"type": "string"}, "n": {"enum": [1, 2], "default": 1}}}}})";
const Message kQuestion = {Role::user, "Q"};
const Message kCalls = {Role::assistant, "Wait.", "Hm.", {{"f", R"({"n": 1})"}, {"g", "{}"}}};
const Chat kTask = {.messages = {kQuestion, kCalls, {Role::tool, "one"}, {Role::tool, "two"}},
                    .tools = {kTool},
                    .enable_thinking = true};

TEST(MarkedChat, EachTemplateIsRecognised) {
  for (const auto& [name, form] : {std::pair("harmony", CallForm::harmony),
                                   {"gemma", CallForm::gemma},
                                   {"llama", CallForm::bare_json}}) {
    const ChatTraits traits = marked_format(name).traits();
    EXPECT_THAT(traits, testing::FieldsAre(form != CallForm::bare_json, form == CallForm::gemma,
                                           ChatTraits::Tools::usable, testing::_));
    EXPECT_EQ(traits.syntax.calls.form, form);
  }
}

TEST(MarkedChat, ATurnWithTextAndCallsIsShownAsTheModelWritesIt) {
  EXPECT_THAT(
      marked_format("harmony").render(kTask).text(),
      EndsWith("Q<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|>"
               "<|start|>assistant<|channel|>commentary<|message|>Wait.<|end|>"
               "<|start|>assistant to=functions.f<|channel|>commentary json<|message|>{\"n\": 1}<|call|>"
               "<|start|>functions.f to=assistant<|channel|>commentary<|message|>\"one\"<|end|>"
               "<|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}<|call|>"
               "<|start|>functions.g "
               "to=assistant<|channel|>commentary<|message|>\"two\"<|end|><|start|>assistant"));
  EXPECT_THAT(
      marked_format("gemma").render(kTask).text(),
      EndsWith(
          "<|turn>model\n<|channel>thought\nHm.\n<channel|>Wait.<|tool_call>call:f{n:1}<tool_call|>"
          "<|tool_call>call:g{}<tool_call|><|tool_response>response:f{value:<|\"|>one<|\"|>}<tool_response|>"
          "<|tool_response>response:g{value:<|\"|>two<|\"|>}<tool_response|>"));
  EXPECT_THAT(marked_format("llama").render(kTask).text(),
              testing::ContainsRegex(R"(Wait\.<\|eot_id\|>.*"f", .*"one".*"g", .*"two")"));
}

TEST(MarkedChat, NothingOfAToolOrAConversationIsLostOrRefused) {
  const char* spelt = "a <|channel|>final<|message|> b <|channel> c";
  const Chat chat = {.messages = {kQuestion,
                                  {Role::assistant, spelt},
                                  {Role::tool, "lone"},
                                  kCalls,
                                  {Role::system, "Rule."}},
                     .tools = {kTool}};
  EXPECT_THAT(marked_format("harmony").render(chat).text(),
              says(spelt, "lone", "n = 1", "functions.g", "<|start|>developer<|message|>Rule.<|end|>"));
  EXPECT_THAT(marked_format("gemma").render(chat).text(),
              says(spelt, "lone", " description:", "<|turn>system\nRule."));
}

TEST(MarkedChat, NothingFromTheRequestIsMarkup) {
  const Chat chat = {
      .messages = {{Role::system, "@"},
                   {Role::user, "@"},
                   {Role::assistant, "@", "@", {{"@", R"({"@": "@"})"}}},
                   {Role::tool, "@"},
                   {Role::system, "@"}},
      .tools = {
          R"({"function": {"name": "@", "parameters": {"properties": {"@": {"enum": [1], "default": ["@"]}}}}})"}};
  for (const char* name : {"harmony", "gemma", "llama"}) {
    for (const Piece& piece : marked_format(name).render(chat).pieces)
      EXPECT_EQ(piece.text.find(piece.markup ? '@' : '|'), std::string::npos) << name << piece.text;
  }
}

TEST(MarkedChat, ThinkingIsTurnedOnAndOff) {
  const auto render = [](const char* name, std::optional<bool> thinking,
                         std::optional<std::string> effort = {}) {
    Chat chat = kTask;
    chat.enable_thinking = thinking;
    chat.reasoning_effort = std::move(effort);
    return marked_format(name).render(chat);
  };
  EXPECT_TRUE(render("harmony", {}).thinks && render("gemma", true).thinks);
  EXPECT_FALSE(render("harmony", false).thinks || render("gemma", {}).thinks);
  EXPECT_THAT(render("harmony", false).text(), says("Reasoning: low"));
  EXPECT_THAT(render("harmony", true, "xhigh").text(), says("Reasoning: high"));
}

TEST(MarkedChat, ATurnIsContinuedInItsChannel) {
  Chat chat = {.messages = {kQuestion}, .enable_thinking = true, .answer_start = "Well"};
  EXPECT_THAT(marked_format("harmony").render(chat).text(),
              EndsWith("Q<|end|><|start|>assistant<|channel|>final<|message|>Well"));
  chat.reasoning_start = "Hm";
  const Prompt both = marked_format("harmony").render(chat);
  EXPECT_THAT(both.text(),
              EndsWith("analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Well"));
  EXPECT_TRUE(both.in_answer);
  chat.answer_start = "";
  const Prompt thought = marked_format("gemma").render(chat);
  EXPECT_THAT(thought.text(), EndsWith("model\n<|channel>thought\nHm"));
  EXPECT_TRUE(thought.in_thinking);
}

// A model that cannot rewind resumes only at a parting.
TEST(MarkedChat, EachPromptSharesAPartingOfAnEarlierOneThatCoversTheQuestion) {
  const Message call = {Role::assistant, "Wait.", "Hm.", {{"f", "{}"}}};
  const std::vector<std::vector<Message>> turns = {{call, {Role::tool, "R1"}},
                                                   {call, {Role::tool, "R2"}},
                                                   {{Role::assistant, "A", "So."}, {Role::user, "Next"}}};
  for (const char* name : {"harmony", "gemma", "llama"}) {
    for (const bool thinking : {false, true}) {
      const ChatFormat format = marked_format(name);
      Chat chat = {.messages = {kQuestion}, .tools = {kTool}, .enable_thinking = thinking};
      for (const std::vector<Message>& turn : turns) {
        const Prompt before = format.render(chat);
        const std::string needed = &turn == &turns.back() ? "Q" : chat.messages.back().content;
        chat.messages.insert(chat.messages.end(), turn.begin(), turn.end());
        const std::string after = format.render(chat).text();
        std::string shared;
        for (const size_t parting : before.partings) {
          if (after.starts_with(before.text().substr(0, parting))) shared = after.substr(0, parting);
        }
        EXPECT_THAT(shared, says(needed)) << name;
      }
    }
  }
}

}  // namespace
}  // namespace strata
