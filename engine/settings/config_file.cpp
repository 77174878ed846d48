#include "engine/settings/config_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <fstream>
#include <map>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"

namespace strata::settings {
namespace {

// Enough for any configuration, and little enough to refuse a model that was given by mistake.
constexpr size_t kMaxConfigBytes = kMiB;

std::string read_text(const std::filesystem::path& path, const std::string& name) {
  std::string text(kMaxConfigBytes, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad())
    throw Error("cannot read the configuration file {}: {}", name, errno_text(errno));
  if (!file.eof()) throw Error("{} is too large for a configuration file; give a model with --model", name);
  text.resize(file.gcount());
  return text;
}

std::string_view line_of(std::string_view text, size_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number)
    text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find_first_of("\r\n"));
}

// The first three cannot be seen in the line.
std::string_view advice_on(std::string_view text, std::string_view line) {
  if (valid_utf8(text) != text) return "save the file as UTF-8";
  if (text.find('\r') != std::string_view::npos && text.find('\n') == std::string_view::npos)
    return "save the file with LF or CRLF line ends";
  if (line.find("\u00A0") != std::string_view::npos) return "type an ordinary space for the no-break space";
  return "write each setting once, as name = \"value\" with the quotes";
}

toml::table parse(std::string_view text, const std::string& name) {
  if (text.find('\0') != std::string_view::npos)
    throw Error("{} is UTF-16 or not text; save it as UTF-8", name);
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    const size_t number = error.source().begin.line;
    const std::string_view line = line_of(text, number);
    throw Error("{}, line {}: cannot read `{}` ({}); {}", name, number, printable(line),
                printable(error.description(), 200), advice_on(text, line));
  }
}

std::string text_of(const toml::node& node, std::string_view key, const std::string& place) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (node.is_table()) throw Error("{}: the file takes no sections; remove [{}]", place, printable(key));
  throw Error("{}: {} takes one string, number or switch", place, printable(key));
}

}  // namespace

std::vector<Assignment> read_config_file(const std::filesystem::path& path) {
  const std::string name = printable(path.native(), PATH_MAX);
  const toml::table table = parse(read_text(path, name), name);

  std::map<size_t, Assignment> by_line;
  for (const auto& [key, node] : table) {
    const size_t line = key.source().begin.line;
    const std::string place = fmt::format("{}, line {}", name, line);
    by_line[line] = {std::string(key.str()), text_of(node, key.str(), place), Origin::file, place};
  }
  std::vector<Assignment> assignments;
  assignments.reserve(by_line.size());
  for (auto& [line, assignment] : by_line) assignments.push_back(std::move(assignment));
  return assignments;
}

}  // namespace strata::settings
