#include "ctl/typed_lines.h"

#include <algorithm>

#include "ctl/terminal.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/settings/state_file.h"

namespace strata::ctl {
namespace {

// The file is written anew for every line, and a paste may be long.
constexpr size_t kRememberedBytes = kMiB;

}  // namespace

std::vector<std::string> TypedLines::read() const {
  std::vector<std::string> lines;
  if (file_.empty()) return lines;
  settings::read_state_file(file_, [&](const json::Value& state) {
    for (const json::Value& line : state["lines"].items()) lines.emplace_back(line.text());
  });
  return lines;
}

void TypedLines::add(const std::string& line) {
  if (file_.empty() || line.size() > kRememberedBytes) return;
  std::vector<std::string> lines = read();
  if (!lines.empty() && lines.back() == line) return;
  lines.push_back(line);
  size_t count = 0;
  size_t bytes = 0;
  const auto is_too_old = [&](const std::string& text) {
    bytes += text.size();
    return ++count > kRememberedLines || bytes > kRememberedBytes;
  };
  lines.erase(lines.begin(), std::find_if(lines.rbegin(), lines.rend(), is_too_old).base());
  try {
    settings::write_state_file(file_, [&](json::Writer& out) { out.field("lines", lines); });
  } catch (const Error&) {  // Its advice is for the daemon.
    print_note(fmt::format("What you type is not saved, since {} cannot be written.", file_.native()));
    file_.clear();
  }
}

}  // namespace strata::ctl
