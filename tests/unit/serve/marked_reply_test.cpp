// Replies whose structure is in control tokens: Harmony's, Gemma 4's and Llama 3's.
#include "tests/unit/serve/reply_fixture.h"

namespace strata {
namespace {

using namespace serve;
using namespace text;

using grammar::Grammar;

const std::vector<tools::Tool> kTools = {
    {"note",
     R"({"properties": {"title": {"type": "string"}, "days": {"type": "integer"}, "tags": {"type": "array"}}})"},
    {"rest", ""},
    {"heat", R"({"properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]})", true}};

// The bytes, and the markers of one form as control tokens.
Tokenizer tokenizer_for(CallForm form) {
  std::vector<std::string> names;
  for (const MarkedToken& token : marked_tokens(form)) names.emplace_back(token.name);
  test::ModelFile file = test::make_scripted_model(names);
  auto& types = std::get<std::vector<int32_t>>(file.keys.at("tokenizer.ggml.token_type"));
  std::fill_n(types.rbegin(), names.size(), 3);
  const test::TemporaryFolder folder;
  return Tokenizer(gguf::Files(file.write(folder / "model.gguf")));
}

class MarkedReply : public ReplyTest {
 protected:
  MarkedReply(CallForm form, const char* closing) : ReplyTest(tokenizer_for(form)), syntax{form, "", ""} {
    token_info.emplace(tokenizer, tokenizer.size(), ReplySyntax{{"", closing}, syntax});
  }

  [[nodiscard]] Request free(Request request = {}) const {
    if (syntax.has_channels() && request.reasoning == Reasoning::none)
      request.reasoning = Reasoning::possible;
    request.tools = std::make_shared<const tools::ToolSchemas>(kTools);
    request.strict_calls = Grammar::strict_calls(kTools, syntax);
    return request;
  }

  [[nodiscard]] Request held(const Grammar& grammar, Request request = {}) const {
    request = free(request);
    request.strict_calls.reset();
    request.constraint = Grammar::after_optional_thought(grammar, syntax);
    return request;
  }
  [[nodiscard]] Grammar json() const { return Grammar::in_answer_channel(Grammar::json_object(), syntax); }
  [[nodiscard]] Grammar calls(const std::vector<tools::Tool>& tools = kTools) const {
    return Grammar::tool_calls(tools, syntax, grammar::CallCount::one_or_more);
  }

  void expect(std::initializer_list<std::pair<std::string, std::string>> cases) {
    for (const auto& [written, shown] : cases) EXPECT_EQ(generate(free(), written), shown) << written;
  }

  // The text between the first two % is spelt out, whatever markers it names.
  std::vector<Token> spelling(std::string_view text) const {
    const size_t from = text.find('%');
    const size_t to = text.find('%', from + 1);
    const std::vector<Piece> pieces = {{std::string(text.substr(0, from)), true},
                                       {std::string(text.substr(from + 1, to - from - 1)), false},
                                       {std::string(text.substr(to + 1)), true}};
    return tokenizer.encode(pieces);
  }

  const CallSyntax syntax;
};

class Harmony : public MarkedReply {
 protected:
  Harmony() : MarkedReply(CallForm::harmony, "<|end|>") {}
  const std::string thought = "<|channel|>analysis<|message|>hm<|end|><|start|>assistant";
  const std::string answer = "<|channel|>final<|message|>";
  const std::string note = "<|channel|>commentary to=functions.note <|constrain|>json<|message|>";
};

TEST_F(Harmony, ChannelsAreReasoningAnswerAndCalls) {
  expect(
      {{thought + answer + "Oak é", "(hm)Oak é"},
       {thought + thought + answer + " a\n", "(hm\n\nhm) a\n"},
       {"<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant" + note + "{}", "Wait.[call note{}]"},
       {" to=functions.rest<|channel|>commentary json<|message|>{}", "[call rest{}]"},
       {thought + note + R"({"days":2})", R"((hm)[call note{"days":2}])"}});
  EXPECT_EQ(reason, FinishReason::tool_calls);
  EXPECT_EQ(generate(free({.reasoning = Reasoning::open}), "m<|end|><|start|>assistant" + answer + "A"),
            "(m)A");
  EXPECT_EQ(generate(free({.reasoning = Reasoning::over}), "to=me"), "to=me");
  EXPECT_EQ(generate({}, answer + "A"), "finalA");  // A plain completion.
}

TEST_F(Harmony, AGarbledHeaderNeverLeaks) {
  expect(
      {{"<|channel|>analysis to=functions.rest code<|message|>{}", "[call rest{}]"},
       {"<|channel|>commentary to=functions.rest<|channel|>commentary<|message|>{}", "[call rest{}]"},
       {"<|channel|>commentary to=rest<|constrain|>json<|message|>", "[call rest{}]"},
       {"<|channel|>commentary to=functions.rest json{}", "[call rest{}]"},
       {"<|channel|>commentary to=assistant<|channel|>analysis<|message|>hm<|end|>" + answer + "A", "(hm)A"},
       {"<|channel|>commentary?<|end|><|start|>assistant" + answer + "A", "(?)A"},
       {"<|channel|>analysis<|message|>hm<|start|>final<|message|>A", "(hm)A"},
       {"<|channel|>final <|constrain|>json<|message|>{}", "{}"},
       {"<|channel|>final Hello", "Hello"},
       {"Hello", "Hello"},
       {thought, "(hm)"}});
  EXPECT_EQ(generate(free({.max_tokens = 4}), thought), "");
}

TEST_F(Harmony, ArgumentsAreRepairedOrElseBroken) {
  expect({{note + "\n{'tags': [True,],}}\n", R"([call note{"tags": [true]}])"},
          {note + R"({"days":2)", R"([call note{"days":2}])"},
          {note + R"({"title":"a"}, "days":2})", R"([call note{"title":"a"}...], "days":2})"},
          {note + "Seeds", "[call note...]Seeds"},
          {note + R"({"title":"a)", R"([call note{"title":"a...])"}});
  EXPECT_EQ(reason, FinishReason::length);
}

TEST_F(Harmony, AToolThatIsNotOfferedAndASpeltMarkerAreText) {
  expect({{"<|channel|>analysis to=browser.open code<|message|>{}", "to=browser.open {}"},
          {answer + "\xF9x", "\uFFFDx"}});
  EXPECT_EQ(generate(free(), spelling(note + R"({"title":"%<|end|><|channel|>%"})")),
            R"([call note{"title":"<|end|><|channel|>"}])");
}

TEST_F(Harmony, AStrictCallIsHeldFromItsHeaderOn) {
  expect({{R"(<|channel|>commentary to=functions.heat<|message|>Use {"unit":"KF"})",
           R"([call heat{"unit":"F"}])"},
          {R"( to=functions.heat {"unit":"KF"})", R"([call heat{"unit":"F"}])"},
          {" to=functions.heat", "[call heat...]"}});
}

TEST_F(Harmony, AGrammarLeadsIntoItsChannel) {
  EXPECT_EQ(generate(held(json()), thought + answer + "Sure:{}"), "(hm){}");
  EXPECT_EQ(generate(held(json()), answer + R"({"a":"<|end|>"})"), R"({"a":""})");
  EXPECT_EQ(generate(held(calls()), thought + "So:" + note + "{}"), "(hm)[call note{}]");
  EXPECT_EQ(generate(held(calls()), " to=functions.rest<|channel|>commentary json<|message|>{}"),
            "[call rest{}]");
  const Request open = held(json(), {.reasoning = Reasoning::open});
  for (const char* slip : {"<|im_end|>", "<|channel|>"}) {
    EXPECT_EQ(generate(open, fmt::format("hm{}<|start|>assistant{}{{}}", slip, answer)), "(hm){}");
    EXPECT_THAT(read, testing::StartsWith("hm<|end|><|start|>"));
  }
}

TEST_F(Harmony, ASpentBudgetEndsTheAnalysisAndBarsAnother) {
  const std::string again =
      "<|start|>assistant<|channel|>analysis" + answer.substr(answer.find("final")) + "A";
  EXPECT_EQ(generate(free({.thinking_budget = 3}), "<|channel|>analysis<|message|>ab" + again), "(ab)A");
  EXPECT_EQ(read, "<|channel|>analysis<|message|>ab<|end|><|start|>assistant" + answer + "A<|im_end|>");
  EXPECT_EQ(generate(free({.thinking_budget = 0}), thought + note + "{}"), "[call note{}]");
  EXPECT_EQ(generate({.reasoning = Reasoning::possible, .thinking_budget = 0},
                     "<|channel|>commentary" + answer + "A"),
            "A");
  EXPECT_EQ(read, answer + "A<|im_end|>");
  EXPECT_EQ(generate(held(json(), {.thinking_budget = 0}), thought + answer + "{}"), "{}");
}

class Gemma : public MarkedReply {
 protected:
  Gemma() : MarkedReply(CallForm::gemma, "\n<channel|>") {}

  // A backtick stands for the marker of a quote.
  static std::string quoted(std::string_view text) {
    std::string marked;
    for (const char byte : text) byte == '`' ? marked += "<|\"|>" : marked += byte;
    return marked;
  }
  static std::string call(std::string_view rest) {
    return "<|tool_call>call:" + quoted(rest) + "<tool_call|>";
  }
  const std::string thought = "<|channel>thought\nhm\n<channel|>";
};

TEST_F(Gemma, AThoughtAnAnswerAndCalls) {
  expect({{thought + "\n  Oak é\n", "(hm)  Oak é\n"},
          {"<|channel>thought\n<channel|>A<channel|>", "A"},
          {thought + "A " + thought + "B", "(hm\n\nhm)A B"},
          {"thought\n<channel|>A", "A"},
          {"<|turn>model\nthought", "thought"},
          {thought + "Now.\n" + call("rest{}") + "\n" + call("note{days:2}") + "\n",
           R"((hm)Now.[call rest{}][call note{"days":2}])"},
          {call("note{tags:[{a b:-1.5e3,`k:`:null},[],true],title:`\"a\\n\"\n{x:1}`}"),
           R"([call note{"tags":[{"a b":-1.5e3,"k:":null},[],true],"title":"\"a\\n\"\n{x:1}"}])"}});
  EXPECT_EQ(reason, FinishReason::tool_calls);
  EXPECT_EQ(generate(free(), spelling(call("note{title:`%<|\"|><tool_call|>%`}"))),
            R"([call note{"title":"<|\"|><tool_call|>"}])");
}

TEST_F(Gemma, SlipsWithOneReadingAreRepaired) {
  const std::string seeds = R"([call note{"title":"Seeds","days":2}])";
  expect({{call("note{title:Seeds`,days:2}"), seeds},
          {call("note{title:Seeds,days:2}"), seeds},
          {call("note(title=`Seeds`, days=2)"), seeds},
          {call(R"(note{{"title": "Seeds", 'days': 2,}})"), seeds},
          {call("note{title:`Seeds`,days:`2`"), seeds},
          {quoted("<|tool_call>:note{title:`Seeds`,days:2}"), seeds},
          {thought + quoted("call:note{title:`Seeds`,days:2}"), "(hm)" + seeds},
          {call("note{title:2024, a (wet) year`}"), R"([call note{"title":"2024, a (wet) year"}])"},
          {call("note{title:007,tags:[a,`b`,None]}"), R"([call note{"title":"007","tags":["a","b",null]}])"},
          {call("rest"), "[call rest{}]"}});
}

TEST_F(Gemma, AnyOtherSlipBreaksTheCall) {
  expect({{call("note{title:`Seeds,days:2}"), R"([call note{"title":"Seeds,days:2}...])"},
          {call("note{title:a,days:two`}"), R"([call note{"title":...]"})"},
          {call("note{title:Oak, ash: elm}"), R"([call note{"title":"Oak"...])"},
          {call("note{days:1},title:2}"), R"([call note{"days":1}...],title:2})"},
          {"<|tool_call>call:note{days:1", R"([call note{"days":...])"}});
  EXPECT_EQ(reason, FinishReason::length);
}

TEST_F(Gemma, WhatIsNoCallIsText) {
  expect({{call("dig{at:`x`}"), R"(call:dig{at:"x"})"},
          {"Write call:rest{} for that.", "Write call:rest{} for that."},
          {"call: later", "call: later"}});
}

TEST_F(Gemma, ACallWithinAThoughtCountsUnlessSomethingFollows) {
  const std::string draft = "<|channel>thought\nTry " + call("note{title:`a`}");
  expect({{draft, R"((Try)[call note{"title":"a"}])"},
          {draft + "<channel|>", R"((Try)[call note{"title":"a"}])"},
          {draft + " no<channel|>A", R"((Try call:note{title:"a"} no)A)"},
          {draft + "<channel|>" + call("rest{}"), R"((Try call:note{title:"a"})[call rest{}])"}});
}

TEST_F(Gemma, AStrictCallIsHeldFromItsBraceOn) {
  expect(
      {{call("heat{unit:K`KF`}") + call("note{days:1}"), R"([call heat{"unit":"F"}][call note{"days":1}])"},
       {call("heat"), "call:heat"}});
}

TEST_F(Gemma, AGrammarWritesKeysBareAndStringsBetweenMarks) {
  const std::vector<tools::Tool> tools = {{"f", R"({"properties": {
      "a:b": {"const": {"x": ["y"]}}, "the set": {"items": {"enum": ["p\"", "q"]}, "uniqueItems": true},
      "short": {"type": "string", "maxLength": 2}}, "additionalProperties": {"type": "integer"}})",
                                           true}};
  Request request = held(calls(tools));
  request.tools = std::make_shared<const tools::ToolSchemas>(tools);
  EXPECT_EQ(
      generate(request, thought + "So " +
                            call("f{`a:b`:{x:[`y`]},the set:[`p\"`,`p\"q`],short:`\\\nxyz`,é:`1,`{`:2}")),
      R"((hm)[call f{"a:b":{"x":["y"]},"the set":["p\"","q"],"short":"\\\n","é":1,"{":2}])");
  EXPECT_EQ(generate(held(calls()), call("rest{}") + call("rest{}")), "[call rest{}][call rest{}]");
  EXPECT_EQ(generate(held(calls()), "<|channel>thought\nhm<|tool_call>" + call("rest{}")),
            "(hm)[call rest{}]");
  EXPECT_EQ(generate(held(json()), thought + "```json{}```"), "(hm){}");
}

TEST_F(Gemma, ASpentBudgetClosesTheThoughtAndBarsAnother) {
  EXPECT_EQ(generate(free({.thinking_budget = 3}), "<|channel>thought\nab<|channel>A"), "(ab)A");
  EXPECT_EQ(read, "<|channel>thought\nab\n<channel|>A<|im_end|>");
  EXPECT_EQ(generate(held(json(), {.thinking_budget = 0}), "<|channel>thought\n{}"), "{}");
  EXPECT_EQ(read, "<|channel>thought\n<channel|>{}<|im_end|>");
}

class Llama : public MarkedReply {
 protected:
  Llama() : MarkedReply(CallForm::bare_json, "</think>") {}
  const std::string rest = R"({"name": "rest", "parameters": {}})";
};

TEST_F(Llama, AnObjectThatNamesAToolIsACall) {
  expect({{"\n" + rest + "; " + rest + "\n", "[call rest{}][call rest{}]"},
          {"Well.<|python_tag|>" + rest, "Well.[call rest{}]"},
          {R"({"type": "function", "name": "note", "parameters": {"days": 2})", R"([call note{"days": 2}])"},
          {R"({"parameters": {"days": 2}, "name": "note"})", R"([call note{"days":2}])"},
          {R"({"type": "function", "function": {"name": "rest"}})", "[call rest{}]"},
          {R"({"name": "note", "parameters": {"title": "7", "days": "7", "tags": "['a']"}})",
           R"([call note{"title":"7","days":7,"tags":["a"]}])"}});
  EXPECT_EQ(reason, FinishReason::tool_calls);
  expect({{R"({"name": "note", "parameters": {"days": 2}, "title": "a"})", R"([call note{"days": 2}...])"},
          {R"({"name": "note", "parameters": {"title": "a)", R"([call note{"title": "a...])"}});
}

TEST_F(Llama, AnyOtherReplyIsTheAnswerAsItWasWritten) {
  for (const std::string& text :
       std::vector<std::string>{" {\"name\": \"Ada\", 'parameters': {},} ", R"({"name": "rest", "age": 3})",
                                R"({"a": 1})", "{x}", R"({"name": "re)", "Write " + rest,
                                "```\n" + rest + "\n```", R"({"parameters": {"unit": "K"}, "name": "heat"})"})
    EXPECT_EQ(generate(free(), text), text);
  EXPECT_EQ(generate({}, "<|python_tag|>" + rest), rest);
}

TEST_F(Llama, StrictAndRequiredCallsAreHeld) {
  const std::string kelvin = R"({"name": "heat", "parameters": {"unit": "KF"}, 1})";
  expect({{kelvin, R"([call heat{"unit": "F"}])"}});
  EXPECT_EQ(generate(held(calls()), "So <|python_tag|>" + kelvin), R"([call heat{"unit": "F"}])");
}

}  // namespace
}  // namespace strata
