// A JSON Schema, compiled as a response format and as a tool's parameters. A model that chooses at random
// within the grammar must never be stuck, and what it completes must be JSON or a whole call.
#include <algorithm>
#include <optional>
#include <random>

#include "engine/base/error.h"
#include "engine/text/grammar/argument_check.h"
#include "engine/text/grammar/constraint.h"
#include "engine/text/readers/reader.h"
#include "engine/text/tools/call_parser.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {
namespace {

using namespace text;

using grammar::Grammar;

constexpr Token kStop = 256;
constexpr int kMostTokens = 150;
constexpr size_t kCacheBytes = 128 << 10;  // So small that a walk fills it.

// Bytes, the stop token, and tokens that cross the grammar's joints.
grammar::TokenIndex make_vocabulary() {
  std::vector<std::string> spellings(kStop + 1);
  for (int byte = 0; byte < kStop; ++byte) spellings[byte] = {static_cast<char>(byte)};
  spellings.insert(spellings.end(), {"\"", "\"}", "\",", "\":", "}", "]", "]}", "é", "word", "12", "\\u00",
                                     "<tool_call>", "</tool_call>", "\n</parameter>\n", "\n</function>",
                                     "\n<parameter=", "</parameter>", "1,1"});
  spellings.emplace_back(1, mark::kQuote);
  return {std::move(spellings), {&kStop, 1}};
}

// Empty if the text does not end in time.
std::optional<std::string> walk(const Grammar& grammar, std::minstd_rand& random) {
  static const grammar::TokenIndex kVocabulary = make_vocabulary();
  grammar::Constraint constraint(grammar, kVocabulary, kCacheBytes);
  std::string text;
  try {
    for (int step = 0; step < kMostTokens; ++step) {
      const std::span<const uint32_t> mask = constraint.allowed();
      // Most choices start among the long tokens, many of which close something.
      auto token = static_cast<Token>(random() % 3 == 0 ? random() % kStop : kStop + random() % 21);
      while ((mask[token / 32] >> token % 32 & 1) == 0) token = (token + 1) % (32 * std::ssize(mask));
      if (token == kStop) return text;
      grammar::Mask ahead;
      const bool looks_ahead = step % 8 == 0 && constraint.allowed_after({&token, 1}, ahead);
      constraint.accept(token);
      require(step % 8 != 0 || (looks_ahead && std::ranges::equal(ahead, constraint.allowed())),
              "a draft's mask is the one that comes", text);
      text += kVocabulary.spelling(token);
    }
  } catch (const Error& error) {
    require(false, error.what(), text);
  }
  return std::nullopt;
}

void try_call(const tools::Tool& tool, const CallSyntax& syntax, std::minstd_rand& random) {
  const auto text = walk(Grammar::tool_calls({&tool, 1}, syntax, grammar::CallCount::one), random);
  if (!text) return;
  const auto schemas = std::make_shared<tools::ToolSchemas>(std::span(&tool, 1), grammar::stays_valid);
  tools::Segments events;
  if (syntax.has_marks()) {
    const auto reader = tools::Reader::make(syntax.form, {.schemas = schemas, .constrained = true});
    reader->feed(*text, events);
    reader->finish(tools::Ending::natural, events);
  } else {
    tools::CallParser parser(schemas, syntax, tools::Constrained::all_tools);
    parser.feed(tools::Part::answer, *text, events);
    parser.finish(tools::Ending::natural, events);
  }
  require(check_events(events).ends_with("[end]"), "a required call is read as a whole one", *text);
}

}  // namespace

void try_input(std::string_view input) {
  const json::Document schema(input);
  std::minstd_rand random(std::hash<std::string_view>()(input));
  const tools::Tool tool{.name = "f", .parameters = std::string(input), .strict = random() % 4 == 0};
  if (random() % 3 != 0) {
    try_call(tool, {static_cast<CallForm>(random() % 6)}, random);
  } else if (const auto text = walk(Grammar::json_schema(schema.root()), random)) {
    require_json(*text);
  }
}

}  // namespace strata::fuzz
