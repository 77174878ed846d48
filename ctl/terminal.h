// Everything that stratactl prints goes through here, so that text from a model, a file or a hub cannot
// steer the terminal.
#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

namespace strata::ctl {

enum class Style { plain, dim, bold };

bool is_terminal(std::FILE* stream);

// Writes at once. A control character other than a newline or a tab is spelt out as in JSON ("\u001b").
// The style applies only on a terminal, and not under NO_COLOR.
void print(std::FILE* stream, std::string_view text, Style style = Style::plain);

inline void print_line(std::string_view text) { print(stdout, std::string(text) + '\n'); }
// A remark beside the result, on standard error.
inline void print_note(std::string_view text) { print(stderr, std::string(text) + '\n', Style::dim); }
inline void print_error(std::string_view text) { print(stderr, "stratactl: " + std::string(text) + '\n'); }

// Progress through some bytes, on standard error: a bar on a terminal, else one line at the start.
class ProgressBar {
 public:
  ProgressBar(std::string_view label, uint64_t total_bytes, uint64_t done_bytes = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(uint64_t done_bytes);

 private:
  using Clock = std::chrono::steady_clock;

  uint64_t total_bytes_;
  uint64_t first_bytes_;
  bool live_ = is_terminal(stderr);
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_;
};

// From now on, Ctrl-C is a way to leave, with the status 0.
void leave_on_interrupt();

// While one lives, Ctrl-C is noted and does not end the process.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  [[nodiscard]] bool caught() const;

 private:
  sigset_t previous_mask_;
};

}  // namespace strata::ctl
