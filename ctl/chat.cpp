#include "ctl/chat.h"

#include <algorithm>
#include <iostream>
#include <iterator>
#include <utility>

#include "ctl/image_file.h"
#include "ctl/line_editor.h"
#include "ctl/reports.h"
#include "ctl/terminal.h"
#include "engine/base/strings.h"
#include "engine/settings/locations.h"

namespace strata::ctl {
namespace {

constexpr std::string_view kRoute = "/v1/chat/completions";

constexpr std::string_view kHelp =
    "/clear         forgets the conversation\n"
    "/exit, Ctrl-D  leaves\n"
    "/help          shows this\n"
    "Ctrl-C         stops a reply\n"
    "Up, Down       recall what you typed, in earlier chats too (--no-history saves nothing)\n"
    "\\              at the end of a line, continues the message\n";

struct Message {
  std::string role;
  std::string content;
  std::string reasoning;
  std::vector<std::string> image_urls;
};

// Images come first, as Qwen's own examples have them.
void write_content(json::Writer& out, const Message& message) {
  if (message.image_urls.empty()) return void(out.value(message.content));
  out.begin_array();
  for (const std::string& url : message.image_urls)
    out.begin_object()
        .field("type", "image_url")
        .key("image_url")
        .begin_object()
        .field("url", url)
        .end()
        .end();
  out.begin_object().field("type", "text").field("text", message.content).end().end();
}

std::string request_body(const std::vector<Message>& messages, const ChatOptions& options, bool stream) {
  json::Writer out;
  out.begin_object().key("messages").begin_array();
  if (!options.system.empty())
    out.begin_object().field("role", "system").field("content", options.system).end();
  for (const Message& message : messages) {
    write_content(out.begin_object().field("role", message.role).key("content"), message);
    if (!message.reasoning.empty()) out.field("reasoning_content", message.reasoning);
    out.end();
  }
  out.end().field("stream", stream).field("max_tokens", options.max_tokens);
  out.field("temperature", options.temperature).field("seed", options.seed);
  if (!options.model.empty()) out.field("model", options.model);
  if (options.no_thinking) out.field("reasoning_effort", "none");
  return out.end().take();
}

std::string describe_speed(const json::Value& timings) {
  const int64_t generated = timings["generated_tokens"].integer();
  const int64_t prompt = timings["prompt_tokens"].integer();
  const int64_t cached = timings["cached_tokens"].integer_or(0);
  return fmt::format("{} tokens at {:.1f} tokens/s, after a prompt of {}{} at {:.0f} tokens/s", generated,
                     token_rate(generated - 1, timings["generated_ms"].number()), prompt,
                     cached > 0 ? fmt::format(" ({} cached)", cached) : "",
                     token_rate(prompt - cached, timings["prompt_ms"].number()));
}

// Shows a reply as its events arrive, and keeps it.
class ReplyPrinter {
 public:
  void take(const json::Value& event) {
    for (const json::Value& choice : event["choices"].items()) {
      think(choice["delta"]["reasoning_content"].text_or(""));
      answer(choice["delta"]["content"].text_or(""));
      cut_ = cut_ || choice["finish_reason"].text_or("") == "length";
    }
    if (const json::Value timings = event["timings"]) speed_ = describe_speed(timings);
  }

  void end_line() const {
    const bool thinking = reply_.content.empty();
    const std::string& last = thinking ? reply_.reasoning : reply_.content;
    if (!last.empty() && !last.ends_with('\n')) print(thinking ? stderr : stdout, "\n");
  }

  [[nodiscard]] std::string summary() const { return speed_ + (cut_ ? "; stopped at the token limit" : ""); }
  [[nodiscard]] const Message& reply() const { return reply_; }

 private:
  void think(std::string_view text) {
    print_text(stderr, text, Style::dim);
    reply_.reasoning += text;
  }

  void answer(std::string_view text) {
    if (text.empty()) return;
    if (reply_.content.empty() && !reply_.reasoning.empty()) {
      end_line();
      print(stderr, "\n");
    }
    print_text(stdout, text);
    reply_.content += text;
  }

  Message reply_{"assistant"};
  std::string speed_;
  bool cut_ = false;
};

// Streams the next reply and appends it to `messages`. False if Ctrl-C cut it short.
bool take_turn(const Client& daemon, std::vector<Message>& messages, const ChatOptions& options) {
  const InterruptCatcher interrupt;
  ReplyPrinter printer;
  try {
    daemon.stream(
        kRoute, request_body(messages, options, /*stream=*/true),
        [&](const json::Value& event) { printer.take(event); }, [&] { return interrupt.caught(); });
  } catch (const Error&) {
    printer.end_line();
    throw;
  }
  printer.end_line();
  print_note(fmt::format("[{}]", interrupt.caught() ? "stopped" : printer.summary()));
  messages.push_back(printer.reply());
  return !interrupt.caught();
}

// What the user types next, or nothing at the end of input. A backslash continues a line.
std::optional<std::string> read_entry(LineEditor& editor) {
  print(stderr, "\n");
  std::string entry;
  while (const std::optional<std::string> line = editor.read(entry.empty() ? "> " : ". ")) {
    entry += *line;
    if (!line->ends_with('\\')) return entry;
    entry.back() = '\n';
  }
  print(stderr, "\n");
  return std::nullopt;
}

void converse(const Client& daemon, const ChatOptions& options, std::vector<std::string> image_urls) {
  leave_on_interrupt();
  const json::Document status = daemon.status();
  print_note(fmt::format("{} on {}. Ctrl-C stops a reply, Ctrl-D leaves, /help shows more.",
                         options.model.empty() ? status.root()["model"]["name"].text() : options.model,
                         device_in_status(status.root())));
  for (const json::Value& note : status.root()["backend"]["notes"].items()) print_note(note.text());
  LineEditor editor(TypedLines(options.no_history ? "" : settings::chat_history_file()));
  std::vector<Message> messages;
  for (std::optional<std::string> entry; (entry = read_entry(editor)) && entry != "/exit";) {
    if (entry == "/clear") {
      messages.clear();
    } else if (entry == "/help" || entry == "/?") {
      print_text(stderr, kHelp);
    } else if (!trimmed(*entry).empty()) {
      messages.push_back({.role = "user", .content = *entry, .image_urls = std::exchange(image_urls, {})});
      try {
        daemon.wait_until_ready();
        take_turn(daemon, messages, options);
      } catch (const Refusal& refusal) {
        print_error(refusal.what());
        if (!messages.back().image_urls.empty()) print_note("The conversation goes on without the images.");
        messages.pop_back();
      } catch (const Error& error) {
        image_urls = std::move(messages.back().image_urls);
        messages.pop_back();
        print_error(error.what());
        print_note(
            "The conversation is kept. Once the daemon is back, Up and Enter send that message again.");
      }
    }
  }
}

// JSON can carry nothing else, so other bytes would reach the model as U+FFFD.
std::string checked_utf8(std::string text, std::string_view source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw Error("{} is UTF-16, not UTF-8; convert it with iconv -f UTF-16 -t UTF-8", source);
  for (std::string_view rest = text; !rest.empty();) {
    const Utf8Char next = first_utf8_char(rest);
    if (next.state != Utf8Char::State::valid) {
      throw Error(
          "{} is not UTF-8: line {} has the byte {}; convert it, as with iconv -f WINDOWS-1252 -t UTF-8",
          source, std::ranges::count(text, '\n') - std::ranges::count(rest, '\n') + 1,
          printable(rest.substr(0, 1)));
    }
    rest.remove_prefix(next.bytes);
  }
  return text;
}

std::string read_question(std::vector<std::string> words) {
  if (words.empty()) words = {"-"};
  std::string question;
  for (const std::string& word : words) {
    if (word == "-") {
      if (!question.empty()) question += "\n\n";
      question += checked_utf8({std::istreambuf_iterator<char>(std::cin), {}}, "standard input");
    } else {
      question += (question.empty() ? "" : " ") + checked_utf8(word, "the question");
    }
  }
  if (trimmed(question).empty())
    throw Error("the question is empty; give it as arguments or on standard input");
  if (question.ends_with('\n')) question.resize(question.size() - (question.ends_with("\r\n") ? 2 : 1));
  return question;
}

}  // namespace

int chat(const Client& daemon, const ChatOptions& options, bool as_json) {
  checked_utf8(options.system, "--system");
  std::vector<std::string> image_urls(options.images.size());
  std::ranges::transform(options.images, image_urls.begin(), image_url);
  daemon.wait_until_ready();
  if (options.question.empty() && is_terminal(stdin) && !as_json) {
    converse(daemon, options, std::move(image_urls));
    return 0;
  }
  std::vector<Message> messages{
      {.role = "user", .content = read_question(options.question), .image_urls = std::move(image_urls)}};
  if (!as_json) return take_turn(daemon, messages, options) ? 0 : kInterruptedStatus;
  print_line(daemon.ask(kRoute, request_body(messages, options, /*stream=*/false)).root().dump());
  return 0;
}

}  // namespace strata::ctl
