// What a model writes: reasoning, an answer and tool calls, which must not depend on where tokens cut them.
// The bits of the first byte say what the request asked for.
#include "engine/base/error.h"
#include "engine/serve/reply/reply_parser.h"
#include "engine/text/grammar/argument_check.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {
namespace {

using namespace serve;
using namespace text;

constexpr const char* kParameters = R"({"properties": {
  "text": {"type": "string"}, "count": {"type": "integer"}, "share": {"type": ["number", "null"]},
  "flag": {"type": "boolean"}, "list": {"type": "array"}, "either": {"type": ["object", "string"]}}})";

Request request_for(unsigned bits) {
  static const auto kTools = std::make_shared<tools::ToolSchemas>(
      std::vector<tools::Tool>{{"f", kParameters}, {"g", kParameters, true}}, grammar::stays_valid);
  static const auto kFormat = grammar::Grammar::json_object();
  Request request;
  if ((bits & 1) != 0) request.tools = kTools;
  if ((bits & 2) != 0) request.reasoning = (bits & 4) != 0 ? Reasoning::open : Reasoning::possible;
  if ((bits & 8) != 0) request.stop_strings = {"abab", "bac", "\n\né", "</"};
  if ((bits & 16) != 0) request.constraint = kFormat;
  return request;
}

// The reader refuses other things too, such as a number that is out of range.
void require_unique_keys(const tools::Segments& events) {
  std::string arguments;
  for (const tools::Segment& event : events) {
    if (const auto* piece = std::get_if<tools::Arguments>(&event)) arguments += piece->json;
    if (!std::holds_alternative<tools::CallEnded>(event)) continue;
    const std::string object = std::exchange(arguments, {});
    if (object.find('{', 1) != std::string::npos) continue;  // A nested object is the model's own.
    try {
      const json::Document document(object);
    } catch (const Error& error) {
      require(std::string_view(error.what()).find("twice") == std::string_view::npos, "no key repeats",
              object);
    }
  }
}

std::string parse(unsigned bits, std::string_view reply, size_t token_bytes) {
  ReplySyntax syntax;
  if ((bits & 64) != 0) syntax.calls = {CallForm::json_list, "<tool_call>", "", "<|tool_call|>"};
  ReplyParser parser(request_for(bits), syntax);
  tools::Segments events;
  for (size_t at = 0; at < reply.size(); at += token_bytes)
    parser.feed(reply.substr(at, token_bytes), events);
  parser.finish((bits & 32) != 0 ? tools::Ending::natural : tools::Ending::cut, events);
  require_unique_keys(events);
  return check_events(events);
}

}  // namespace

void try_input(std::string_view input) {
  if (input.empty()) return;
  const auto bits = static_cast<uint8_t>(input[0]);
  const std::string whole = parse(bits, input.substr(1), input.size());
  const std::string pieces = parse(bits, input.substr(1), 1 + input.size() % 5);
  require(whole == pieces, "cuts change no event", whole + "\n-- in pieces --\n" + pieces);
}

}  // namespace strata::fuzz
