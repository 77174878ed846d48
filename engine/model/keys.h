// The keys under a file's architecture prefix, read with checks. Private to engine/model.
//
// It remembers which keys were asked for, so that one which would change the arithmetic cannot go unnoticed.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/gguf/gguf.h"

namespace strata::model {

class Keys {
 public:
  Keys(const gguf::Files& files, std::string_view architecture)
      : files_(files), prefix_(std::string(architecture) + ".") {}

  [[nodiscard]] bool has(std::string_view key) const { return files_.has(whole(key)); }
  [[nodiscard]] bool is_list(std::string_view key) const { return has(key) && !files_.scalar(whole(key)); }
  // The key counts as read only if it does hold that text.
  bool holds(std::string_view key, std::string_view text);

  // Each of these throws an Error that names a key which is missing or out of range.
  std::vector<int64_t> list(std::string_view key);
  std::vector<double> numbers(std::string_view key) { return files_.numbers(mark_read(key)); }
  std::vector<uint64_t> unsigned_list(std::string_view key, size_t length);
  // The key may also list one value for each layer, which is the same in all that do not have 0.
  int within(std::string_view key, int least, int most);
  int count(std::string_view key, int most) { return within(key, 1, most); }
  int count_or(std::string_view key, int most, int absent) { return has(key) ? count(key, most) : absent; }
  // For a key that may differ between two kinds of layer: the value that all of `layers` have. Without
  // any it is as `count`.
  int count_in(std::string_view key, std::span<const int> layers, int most);
  bool flag_or(std::string_view key, bool absent) { return has(key) ? within(key, 0, 1) != 0 : absent; }
  double positive(std::string_view key);
  // Writers of GGUF files give a number that is not set as 0.
  double positive_or(std::string_view key, double unset);

  void require(bool holds, std::string_view key, std::string_view problem) const {
    if (!holds) refuse(key, problem);
  }

  // Throws an Error for any key that was not read, unless it is known to leave the arithmetic as it is.
  void refuse_unread() const;

 private:
  [[nodiscard]] std::string whole(std::string_view key) const { return prefix_ + std::string(key); }
  const std::string& mark_read(std::string_view key) { return *read_.insert(whole(key)).first; }
  [[nodiscard]] int one_of(std::string_view key, std::span<const int64_t> values, int least, int most) const;
  void check_unread(std::string_view key) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

  const gguf::Files& files_;
  std::string prefix_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace strata::model
