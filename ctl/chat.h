// `stratactl chat`: a conversation at the terminal, or one question from arguments or piped input.
// Only the answer goes to standard output. Thinking and speed go to standard error.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ctl/client.h"

namespace strata::ctl {

struct ChatOptions {
  std::vector<std::string> question;  // Its words. "-" stands for standard input.
  std::string model;                  // A name in the library, or empty for the default.
  std::vector<std::string> images;    // Files, which go with the first question.
  std::string system;
  std::optional<int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> seed;
  bool no_thinking = false;
  bool no_history = false;  // What is typed is not saved, and earlier chats are not recalled.
};

// Returns the exit status.
int chat(const Client& daemon, const ChatOptions& options, bool as_json);

}  // namespace strata::ctl
