// What gpt-oss, Gemma 4 or Llama 3 writes, with marks for its control tokens. The first byte chooses among
// them, and the bits of the second say what the request asked for.
#include "engine/serve/reply/reply_parser.h"
#include "engine/text/tools/json_stream.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {
namespace {

using namespace serve;
using namespace text;

constexpr const char* kParameters = R"({"properties": {
  "text": {"type": "string"}, "count": {"type": "integer"}, "list": {"type": "array"}, "any": {}}})";

std::string parse(CallForm form, unsigned bits, std::string_view reply, size_t token_bytes) {
  static const auto kTools = std::make_shared<tools::ToolSchemas>(
      std::vector<tools::Tool>{{"f", kParameters}, {"g", kParameters, true}, {"h i", ""}});
  static const auto kFormat = grammar::Grammar::json_object();
  Request request;
  if ((bits & 1) != 0) request.tools = kTools;
  request.reasoning = (bits & 2) != 0   ? Reasoning::open
                      : (bits & 4) != 0 ? Reasoning::over
                                        : Reasoning::possible;
  if ((bits & 8) != 0) request.stop_strings = {"abab", "\n\né"};
  if ((bits & 16) != 0) request.constraint = kFormat;

  ReplyParser parser(request, {.calls = {form}});
  tools::Segments events;
  for (size_t at = 0; at < reply.size(); at += token_bytes)
    parser.feed(reply.substr(at, token_bytes), events);
  parser.finish((bits & 32) != 0 ? tools::Ending::natural : tools::Ending::cut, events);

  tools::JsonStream arguments;
  for (const tools::Segment& event : events) {
    if (std::holds_alternative<tools::CallStarted>(event)) arguments = {};
    const auto* piece = std::get_if<tools::Arguments>(&event);
    if (std::string copy; piece != nullptr)
      require(arguments.feed(piece->json, copy) == piece->json.size(), "arguments are valid so far",
              piece->json);
  }
  return check_events(events);
}

}  // namespace

void try_input(std::string_view input) {
  if (input.size() < 2) return;
  constexpr CallForm kForms[] = {CallForm::harmony, CallForm::gemma, CallForm::bare_json};
  const CallForm form = kForms[static_cast<uint8_t>(input[0]) % std::size(kForms)];
  const auto bits = static_cast<uint8_t>(input[1]);
  const std::string whole = parse(form, bits, input.substr(2), input.size());
  const std::string pieces = parse(form, bits, input.substr(2), 1 + input.size() % 5);
  require(whole == pieces, "cuts change no event", whole + "\n-- in pieces --\n" + pieces);
}

}  // namespace strata::fuzz
