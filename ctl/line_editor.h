// Reads lines at the terminal, with libedit's keys and history. What is pasted stays one entry, however many
// lines it has. Ctrl-C at the prompt ends the process with the status 0.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ctl/typed_lines.h"

struct editline;
struct history;

namespace strata::ctl {

class LineEditor {
 public:
  explicit LineEditor(TypedLines typed);
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Without its line break, or nothing at the end of input. The prompt goes to standard error.
  std::optional<std::string> read(std::string prompt);

 private:
  TypedLines typed_;
  std::string prompt_;
  std::unique_ptr<struct history, void (*)(struct history*)> history_;
  std::unique_ptr<editline, void (*)(editline*)> editor_;
};

}  // namespace strata::ctl
