// What was typed in earlier chats, in a file that only the user can read. Several chats may share it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace strata::ctl {

inline constexpr int kRememberedLines = 1000;

class TypedLines {
 public:
  // With an empty path nothing is read or written.
  explicit TypedLines(std::filesystem::path file) : file_(std::move(file)) {}

  // The oldest first.
  [[nodiscard]] std::vector<std::string> read() const;
  // After a failure it says so, and writes no more.
  void add(const std::string& line);

 private:
  std::filesystem::path file_;
};

}  // namespace strata::ctl
