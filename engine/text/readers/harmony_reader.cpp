#include "engine/text/readers/harmony_reader.h"

#include <algorithm>
#include <utility>

#include "engine/base/strings.h"
#include "engine/text/chat/marks.h"
#include "engine/text/tools/lookahead.h"

namespace strata::tools {
namespace {

namespace mark = text::mark;

constexpr size_t kMaxHeaderBytes = 2 * kMaxNameBytes;
constexpr std::string_view kTo = "to=";
constexpr std::string_view kNamespace = "functions.";
constexpr std::string_view kChannels[] = {"analysis", "commentary", "final"};

std::string_view from_first_word(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

bool remove_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace

HarmonyReader::HarmonyReader(Options options) : Reader(std::move(options)) {
  const Start start = Reader::options().start;
  if (start != Start::turn) open_text(start == Start::in_reasoning ? Part::reasoning : Part::answer);
}

bool HarmonyReader::may_turn_to_reasoning() const {
  return at_ == At::header && header_.ends_with(mark::kChannel);
}

std::string HarmonyReader::strict_opening() const {
  return at_ == At::before_arguments || at_ == At::arguments ? strict_opening_ : "";
}

void HarmonyReader::read(std::string_view character, Segments& out) {
  if (at_ == At::header) return read_header(character, out);
  at_ == At::text ? say(character, out) : read_arguments(character, out);
}

void HarmonyReader::read_header(std::string_view character, Segments& out) {
  if (character == "{" && !options().constrained && !header().tool.empty()) {  // <|message|> was left out.
    open_message(out);
    if (!strict_opening_.empty()) strict_opening_ += character;
    return read_arguments(character, out);
  }
  header_ += character;
  const std::string_view start = from_first_word(header_).substr(0, kTo.size());
  const bool is_header = kTo.starts_with(start) || std::ranges::any_of(header_, text::is_mark);
  if (!is_header || header_.size() > kMaxHeaderBytes) take_header_for_text(Part::answer, out);
}

void HarmonyReader::read_arguments(std::string_view character, Segments& out) {
  if (at_ == At::before_arguments && character == "{") at_ = At::arguments;
  if (at_ == At::arguments) {
    std::string json;
    const bool fits = json_.feed(character, json) > 0;
    emit_arguments(std::move(json), out);
    if (json_.complete()) at_ = At::after_arguments;
    if (fits) return;
  } else if (is_space(character) || (at_ == At::after_arguments && (character == "}" || character == "]"))) {
    return;
  }
  // Even whole arguments are in doubt if more follows: a stray quote or brace may have ended them.
  out.emplace_back(CallEnded{false});
  open_text(Part::answer);
  say(character, out);
}

void HarmonyReader::read_mark(char mark, Segments& out) {
  const bool ends_message = mark == mark::kEnd || mark == mark::kStart;
  if (at_ == At::header) {
    if (mark == mark::kMessage) return open_message(out);
    if (!ends_message && header_.size() <= kMaxHeaderBytes) {
      header_ += mark;
      return;
    }
    take_header_for_text(Part::reasoning, out);  // A false start, which is no part of the answer.
  } else if (at_ != At::text) {
    end_call(mark == mark::kEnd, out);
  } else if (!ends_message && mark != mark::kChannel) {
    return;
  }
  at_ = At::header;
  header_.assign(mark == mark::kEnd ? 0 : 1, mark);
}

void HarmonyReader::end(Ending ending, Segments& out) {
  if (at_ == At::header && ending == Ending::natural)
    header().tool.empty() ? take_header_for_text(Part::answer, out) : open_message(out);
  if (at_ != At::header && at_ != At::text) end_call(ending == Ending::natural, out);
}

HarmonyReader::Header HarmonyReader::header() const {
  Header found;
  for (std::string_view rest = header_; !rest.empty();) {
    const std::string_view field = rest.substr(0, std::ranges::find_if(rest, text::is_mark) - rest.begin());
    rest.remove_prefix(std::min(field.size() + 1, rest.size()));
    for (const std::string_view channel : kChannels) {
      if (trimmed(field).starts_with(channel)) found.channel = channel;
    }
    const size_t at = std::min(field.find(kTo), field.find(kNamespace));
    if (at == kNowhere) continue;
    std::string_view recipient = field.substr(at);
    remove_prefix(recipient, kTo);
    if (const std::string_view tool = tool_named(recipient); !tool.empty()) found.tool = tool;
    recipient = recipient.substr(0, recipient.find_first_of(kSpaces));
    if (!recipient.empty() && recipient != "assistant" && recipient != "user" && recipient != "all")
      found.stranger = recipient;
  }
  return found;
}

// A name may have spaces, and the content's type may follow it.
std::string_view HarmonyReader::tool_named(std::string_view recipient) const {
  if (!remove_prefix(recipient, kNamespace) && trimmed(recipient) == "assistant") return {};
  for (size_t end = recipient.size(); end != kNowhere; end = recipient.find_last_of(kSpaces)) {
    recipient = recipient.substr(0, end);
    if (offers(recipient)) return recipient;
  }
  return {};
}

void HarmonyReader::open_message(Segments& out) {
  const auto [channel, tool, stranger] = header();
  if (!tool.empty()) {
    out.emplace_back(CallStarted{std::string(tool)});
    strict_opening_ = is_strict(tool) ? text::strict_heading(tool) : "";
    json_ = {};
    at_ = At::before_arguments;
  } else if (!stranger.empty() && channel != "final") {
    open_text(Part::answer);
    say(std::string(kTo).append(stranger) + ' ', out);
  } else {
    open_text(channel == "analysis" ? Part::reasoning : Part::answer);
  }
}

// No <|message|> has come, so what follows the header's last word was the message.
void HarmonyReader::take_header_for_text(Part otherwise, Segments& out) {
  const std::string_view channel = header().channel;
  std::string_view text = header_;
  if (const auto last = std::find_if(text.rbegin(), text.rend(), text::is_mark); last != text.rend()) {
    const std::string_view word = *last == mark::kStart       ? "assistant"
                                  : *last == mark::kConstrain ? "json"
                                                              : "";
    text = from_first_word(text.substr(text.rend() - last));
    remove_prefix(text, word);
    remove_prefix(text, channel);
  }
  open_text(channel == "analysis" ? Part::reasoning : channel == "final" ? Part::answer : otherwise);
  say(from_first_word(text), out);
}

// `meant` says that the model has ended the message, so what it left out is supplied.
void HarmonyReader::end_call(bool meant, Segments& out) {
  std::string json;
  if (meant && at_ == At::before_arguments && strict_opening_.empty()) {
    json_.feed("{}", json);
  } else if (std::string space; meant && at_ == At::arguments && strict_opening_.empty()) {
    json_.feed(" ", space);  // Ends a number.
    if (json_.may_close()) json_.close(json);
  }
  emit_arguments(std::move(json), out);
  out.emplace_back(CallEnded{json_.complete()});
}

void HarmonyReader::open_text(Part part) {
  at_ = At::text;
  part_ = part;
  starts_paragraph_ = has_text_[static_cast<size_t>(part)];
}

void HarmonyReader::say(std::string_view text, Segments& out) {
  if (text.empty()) return;
  if (std::exchange(starts_paragraph_, false)) emit_text(part_, "\n\n", out);
  emit_text(part_, text, out);
  has_text_[static_cast<size_t>(part_)] = true;
}

}  // namespace strata::tools
