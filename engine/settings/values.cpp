#include "engine/settings/values.h"

#include <algorithm>
#include <charconv>
#include <cmath>

namespace strata {
namespace {

template <class Number>
std::optional<Number> read_within(std::string_view text, Number least, Number most) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most)
    return number;
  return std::nullopt;
}

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit == "b") return 1;
  const size_t index = std::string_view("kmgt").find(unit.front());
  if (index == std::string_view::npos) return std::nullopt;
  unit.remove_prefix(1);
  if (unit == "b") return std::pow(1000, index + 1);
  if (unit.empty() || unit == "i" || unit == "ib") return std::pow(1024, index + 1);
  return std::nullopt;
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<bool> read_switch(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "on" || word == "true" || word == "1") return true;
  if (word == "off" || word == "false" || word == "0") return false;
  return std::nullopt;
}

std::optional<int> read_integer(std::string_view text, int least, int most) {
  return read_within(text, least, most);
}

std::optional<double> read_number(std::string_view text, double least, double most) {
  return read_within(text, least, most);
}

std::optional<uint64_t> read_size(std::string_view text) {
  constexpr double kMostBytes = 0x1p62;
  const size_t number_end = text.find_first_not_of("0123456789.");
  const size_t unit_start = text.find_first_not_of(' ', number_end);
  if (unit_start == std::string_view::npos) return std::nullopt;

  const std::optional<double> unit = unit_bytes(lower_case(text.substr(unit_start)));
  if (!unit) return std::nullopt;
  const std::optional<double> count = read_number(text.substr(0, number_end), 0, kMostBytes / *unit);
  if (!count) return std::nullopt;
  return std::llround(*count * *unit);
}

}  // namespace strata
