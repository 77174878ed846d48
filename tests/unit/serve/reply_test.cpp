#include "engine/serve/reply/reply.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "engine/base/platform/headroom.h"
#include "engine/base/strings.h"
#include "engine/serve/request/sampling_defaults.h"
#include "tests/unit/serve/reply_fixture.h"

namespace strata {
namespace {

using namespace serve;
using namespace text;

using grammar::Grammar;
using testing::FieldsAre;

constexpr std::string_view kCall =
    "<tool_call>\n<function=write>\n<parameter=text>\n\t  total += "
    "3;\n\n</parameter>\n</function>\n</tool_call>";
constexpr std::string_view kCallShown = R"([call write{"text":"\t  total += 3;\n"}])";

std::vector<tools::Tool> tool_list() {
  return {{"write", R"({"type": "object", "properties": {"text": {"type": "string"}}})"}};
}

Request with_tools(Request request) {
  request.tools = std::make_shared<const tools::ToolSchemas>(tool_list());
  return request;
}

class Replying : public ReplyTest {
 protected:
  Replying() : ReplyTest(test::byte_tokenizer({"nk>Hello", ">\n<parameter=unit>\nKelvin"})) {}
  static constexpr Token kOverreach = 265;
};

// The byte tokenizer has one control token that does not stop a reply, so that serves as the marker.
TEST_F(Replying, AControlTokenHasTextOnlyAsAMarkerThatIsLookedFor) {
  constexpr std::string_view kList = R"(<|im_start|>[{"name": "write", "arguments": {"text": "a"}}])";
  constexpr std::string_view kShown = R"([call write{"text": "a"}])";
  const CallSyntax list{CallForm::json_list, "<|im_start|>", ""};
  token_info.emplace(tokenizer, tokenizer.size(), ReplySyntax{.calls = list});
  EXPECT_EQ(generate(with_tools({}), kList), kShown);
  EXPECT_EQ(generate({}, "a<|im_start|>b"), "ab");
  const Request required =
      with_tools({.constraint = Grammar::tool_calls(tool_list(), list, grammar::CallCount::one)});
  EXPECT_EQ(generate(required, fmt::format("Well{}", kList)), kShown);

  token_info.emplace(tokenizer, tokenizer.size(), ReplySyntax{.reasoning = {"[", "<|im_start|>"}});
  EXPECT_EQ(generate({.reasoning = Reasoning::possible}, "[a<|im_start|>b<|im_start|>"), "(a)b");
  EXPECT_EQ(generate({.reasoning = Reasoning::open, .thinking_budget = 1}, "ab"), "(a)b");
  EXPECT_EQ(read, "a<|im_start|>b<|im_end|>");
}

TEST_F(Replying, ACallKeepsItsValuesWhiteSpaceAndEndsTheReplyAsACall) {
  EXPECT_EQ(generate(with_tools({}), fmt::format("Now.\n\n{}", kCall)), fmt::format("Now.{}", kCallShown));
  EXPECT_EQ(reason, FinishReason::tool_calls);
  EXPECT_EQ(generate({}, kCall), kCall);
  EXPECT_EQ(reason, FinishReason::stop_token);
}

TEST_F(Replying, TheLimitInsideACallIsALength) {
  EXPECT_EQ(generate(with_tools({.max_tokens = 45}),
                     "<tool_call>\n<function=write>\n<parameter=text>\nRoses are red"),
            R"([call write{"text":"Roses are...])");
  EXPECT_EQ(reason, FinishReason::length);
}

TEST_F(Replying, StopStringsSpareReasoningAndCalls) {
  const Request request =
      with_tools({.reasoning = Reasoning::open, .stop_strings = {"DONE", "total", "<", "ab"}});
  EXPECT_EQ(generate(request, "I will close with DONE.</think>\n\nSeven. DONE more"),
            "(I will close with DONE.)Seven. ");
  EXPECT_EQ(reason, FinishReason::stop_string);
  EXPECT_EQ(reasoning_tokens, 24);
  EXPECT_EQ(generate(request, fmt::format("</think>a{}b", kCall)), fmt::format("a{}b", kCallShown));
  EXPECT_EQ(reason, FinishReason::tool_calls);
  EXPECT_EQ(generate(request, fmt::format("</think>xDONE{}", kCall)), "x");
}

TEST_F(Replying, ASpentBudgetClosesTheReasoningForTheModel) {
  EXPECT_EQ(generate({.reasoning = Reasoning::open, .thinking_budget = 3}, "abcYes"), "(abc)Yes");
  EXPECT_EQ(read, "abc\n</think>\n\nYes<|im_end|>");
  EXPECT_EQ(generate({.reasoning = Reasoning::open, .thinking_budget = 0}, "Yes"), "Yes");
  EXPECT_EQ(generate({.reasoning = Reasoning::possible, .thinking_budget = 3}, "<think>a🌳Yes"), "(a🌳)Yes");
  EXPECT_EQ(generate({.reasoning = Reasoning::possible, .thinking_budget = 1}, "No thought"), "No thought");
  EXPECT_EQ(generate({.reasoning = Reasoning::open, .thinking_budget = 3}, "ab</think>Yes"), "(ab)Yes");
  EXPECT_EQ(read, "ab</think>Yes<|im_end|>");
}

TEST_F(Replying, TheConstraintStartsAfterTheReasoning) {
  Request request{.reasoning = Reasoning::open, .constraint = Grammar::json_object()};
  EXPECT_EQ(generate(request, "any [ text</think>\n\nSure:{}!"), "(any [ text){}");
  request.reasoning = Reasoning::possible;
  EXPECT_EQ(generate(request, "<think>hm</think>Sure:{}"), "(hm){}");
  EXPECT_EQ(generate(request, "Sure:{<think>}"), "{}");

  request.reasoning = Reasoning::open;
  EXPECT_EQ(generate(request, {'a', '<', '/', 't', 'h', 'i', kOverreach, '{', '}'}), "(a){}");
  request.thinking_budget = 2;
  EXPECT_EQ(generate(request, "abcd{}"), "(ab){}");
}

TEST_F(Replying, AConstrainedReplyCannotEndInsideItsReasoning) {
  EXPECT_EQ(generate({.reasoning = Reasoning::open, .constraint = Grammar::json_object()}, "hm", "{}"),
            "(hm){}");
  EXPECT_EQ(read, "hm\n</think>\n\n{}<|im_end|>");

  const Request call =
      with_tools({.reasoning = Reasoning::open,
                  .constraint = Grammar::tool_calls(tool_list(), {CallForm::xml}, grammar::CallCount::one)});
  EXPECT_EQ(generate(call, fmt::format("hm<|im_end|>No.{}", kCall)), fmt::format("(hm){}", kCallShown));
  EXPECT_EQ(reason, FinishReason::tool_calls);
}

TEST_F(Replying, AConstraintsCachesCountInTheRamBudgetAndItHoldsWithoutRoom) {
  const Request request{.constraint = Grammar::json_object()};
  RamLease others(ram);
  others.resize(kRequestRamBytes);
  ram->allow_borrowing(kMiB);
  Reply first(request, *token_info, RamLease(ram));
  EXPECT_EQ(ram->unborrowed_bytes(), kMiB);
  backend::Readout readout;
  first.steer(readout);
  EXPECT_LT(ram->unborrowed_bytes(), kMiB);

  ram->allow_borrowing(0);
  EXPECT_EQ(generate(request, R"(Sure:{"a":[1,{}]}!)"), R"({"a":[1,{}]})");
}

Request with_a_strict_tool(Request request = {}, const CallSyntax& syntax = {}) {
  std::vector<tools::Tool> offered = tool_list();
  offered.push_back(
      {"heat", R"({"properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]})", true});
  request.tools = std::make_shared<const tools::ToolSchemas>(offered);
  request.strict_calls = Grammar::strict_calls(offered, syntax);
  return request;
}

constexpr std::string_view kKelvin =
    "<tool_call>\n<function=heat>\n<parameter=unit>\nKelvin or C\n</parameter>\n</function>\n</tool_call>";
constexpr std::string_view kCelsius = R"([call heat{"unit":"C"}])";

TEST_F(Replying, AStrictCallIsHeldToItsSchemaAndAllElseIsFree) {
  const Request request = with_a_strict_tool();
  EXPECT_EQ(generate(request, fmt::format("So.\n{0}\n{1}\n{0}\nDone <3", kKelvin, kCall)),
            fmt::format("So.{0}{1}{0}\nDone <3", kCelsius, kCallShown));
  EXPECT_EQ(reason, FinishReason::tool_calls);
  EXPECT_EQ(generate(request, kKelvin.substr(kKelvin.find("<function"))), kCelsius);
  for (const std::string& text :
       {fmt::format("```\n{}\n```\nNot done.", kKelvin), std::string("Use <function=heat> for it.")})
    EXPECT_EQ(generate(request, text), text);
}

TEST_F(Replying, AStrictCallCannotEndBeforeItIsValid) {
  EXPECT_EQ(generate(with_a_strict_tool(), "<tool_call>{\"name\": \"heat\"", R"(}{,"argumentsiC:)"),
            R"([call heat{"unit":"C"}])");
  EXPECT_EQ(reason, FinishReason::tool_calls);
}

TEST_F(Replying, AStrictCallInJsonIsHeldToo) {
  const CallSyntax list{CallForm::json_list, "<tool_call>", ""};
  token_info.emplace(tokenizer, tokenizer.size(), ReplySyntax{.calls = list});
  const Request request = with_a_strict_tool({}, list);
  EXPECT_EQ(
      generate(
          request,
          R"(<tool_call>[{"name": "write", "arguments": {"x": 1}}, {"name": "heat", "arguments": {"unit": "KF"}}])"),
      R"([call write{"x": 1}][call heat{"unit": "F"}])");
  const std::string other = R"(<tool_call>[{"name": "heater", "arguments": {"unit": "K"}}])";
  EXPECT_EQ(generate(request, other), other);
}

TEST_F(Replying, AStrictCallInReasoningIsHeldAndOutlastsTheBudget) {
  EXPECT_EQ(generate(with_a_strict_tool({.reasoning = Reasoning::open}), fmt::format("hm\n{}", kKelvin)),
            fmt::format("(hm){}", kCelsius));
  generate(with_a_strict_tool({.reasoning = Reasoning::open, .thinking_budget = 20}), kKelvin);
  EXPECT_THAT(read, testing::HasSubstr("C\n</parameter>\n</function>"));
}

TEST_F(Replying, ATokenThatOpensAStrictCallCountsOnlyAsFarAsItFits) {
  std::vector<Token> wishes = tokenizer.encode("<tool_call>\n<function=heat", ControlTokens::recognise);
  wishes.push_back(kOverreach + 1);
  for (const Token token : tokenizer.encode("F\n</function>", ControlTokens::recognise))
    wishes.push_back(token);
  EXPECT_EQ(generate(with_a_strict_tool(), wishes), R"([call heat{"unit":"F"}])");
}

TEST_F(Replying, ACallInsideAJsonAnswerIsText) {
  const std::string json =
      R"({"a": "<tool_call>{\"name\": \"write\"}</tool_call> <tool_call><function=write></function></tool_call>"})";
  EXPECT_EQ(generate(with_tools({.constraint = Grammar::json_object()}), json), json);
}

TEST(ReplyParser, GivesTheSameValidOutputWhereverARandomReplyIsCut) {
  const std::string_view parts[] = {kCall,
                                    "<tool_call>\n",
                                    "</tool_call>",
                                    "<function=write>\n",
                                    "</function>\n",
                                    "<parameter=text>\n",
                                    "\n</parameter>\n",
                                    R"({"name": "write", "arguments": {"text": ")",
                                    "\"}}\n",
                                    "<think>",
                                    "</think>",
                                    "</th",
                                    "\n",
                                    " ",
                                    "a",
                                    "DO",
                                    "NE",
                                    "é",
                                    "🌳",
                                    "\xF0\x9F",
                                    "\xFF",
                                    "\\",
                                    "<"};
  for (unsigned seed = 0; seed < 3000; ++seed) {
    std::mt19937 random(seed);
    std::string output;
    for (auto count = random() % 14; count > 0; --count) output += parts[random() % std::size(parts)];
    if (random() % 2 == 0) output.resize(random() % (output.size() + 1));
    Request request{.reasoning = static_cast<Reasoning>(random() % 3)};
    if (random() % 2 == 0) request.stop_strings = {"DONE", "a\n", "é🌳"};
    if (random() % 4 != 0) request = with_tools(request);
    const auto ending = random() % 2 == 0 ? tools::Ending::natural : tools::Ending::cut;

    const auto parse = [&](size_t longest_token) {
      ReplyParser parser(request);
      tools::Segments pieces;
      for (size_t at = 0; at < output.size();) {
        const size_t length = 1 + random() % longest_token;
        parser.feed(std::string_view(output).substr(at, length), pieces);
        at += length;
      }
      parser.finish(ending, pieces);
      return std::pair(show(pieces), parser.stop_string());
    };
    const auto whole = parse(1 << 30);
    for (const size_t longest_token : {1, 4, 20}) {
      ASSERT_EQ(parse(longest_token), whole) << "seed " << seed << ": " << output;
    }
  }
}

ChatSampling sampling_of(const char* architecture, const ChatTraits& traits,
                         std::optional<float> temperature = {}) {
  const test::TemporaryFolder folder;
  test::ModelFile file = test::make_scripted_model({"x"});
  if (temperature) file.keys["general.sampling.temp"] = *temperature;
  return chat_sampling(gguf::Files(file.write(folder / "model.gguf")), architecture, traits);
}

TEST(ChatSampling, FollowsEachFamilysCardInEachMode) {
  EXPECT_THAT(sampling_of("qwen4exp", {.thinks = true}),
              FieldsAre(FieldsAre(1, 20, 0.95F, 0, 0, 0, 1, 0), FieldsAre(0.7F, 20, 0.8F, 0, 1.5F, 0, 1, 0)));
  EXPECT_THAT(sampling_of("qwen35moe", {.thinks = true}).thinking, FieldsAre(1, 20, 0.95F, 0, 1.5F, 0, 1, 0));
  EXPECT_THAT(sampling_of("qwen3moe", {.thinks = true}),
              FieldsAre(FieldsAre(0.6F, 20, 0.95F, 0, 0, 0, 1, 0), FieldsAre(0.7F, 20, 0.8F, 0, 0, 0, 1, 0)));
  EXPECT_THAT(sampling_of("qwen3moe", {.tools = ChatTraits::Tools::usable}).not_thinking,
              FieldsAre(0.7F, 20, 0.8F, 0, 0, 0, 1.05F, 0));
  EXPECT_THAT(sampling_of("llama", {}).not_thinking, FieldsAre(1, 0, 1, 0, 0, 0, 1, 0));
}

TEST(ChatSampling, TheFileOutranksTheCardUnlessItOnlyRepeatsIt) {
  const ChatSampling tuned = sampling_of("qwen4exp", {.thinks = true}, 0.3F);
  EXPECT_EQ(tuned.thinking.temperature, 0.3F);
  EXPECT_EQ(tuned.not_thinking.temperature, 0.3F);
  EXPECT_EQ(sampling_of("qwen4exp", {.thinks = true}, 1).not_thinking.temperature, 0.7F);
}

}  // namespace
}  // namespace strata
