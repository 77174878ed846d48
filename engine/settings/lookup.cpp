#include "engine/settings/lookup.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/settings/values.h"

namespace strata::settings {
namespace {

std::string canonical(std::string_view name) {
  std::string plain = lower_case(name);
  std::ranges::replace(plain, '_', '-');
  return plain;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(costs[i], std::min({replaced, costs[i] + 1, costs[i - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

const Setting* find_setting(std::string_view name) {
  const auto found = std::ranges::find(setting_table(), canonical(name), &Setting::name);
  return found == setting_table().end() ? nullptr : &*found;
}

const Setting& nearest_setting(std::string_view name) {
  const std::string wanted = canonical(name);
  // A part of a name, such as "vram", is nearer to it than any misspelling.
  return *std::ranges::min_element(setting_table(), {}, [&](const Setting& setting) {
    const bool contains =
        setting.name.find(wanted) != std::string_view::npos || wanted.find(setting.name) != std::string::npos;
    return std::pair(!contains, edit_distance(wanted, setting.name));
  });
}

const Setting& setting_named(std::string_view name) {
  if (const Setting* setting = find_setting(name)) return *setting;
  const std::string quoted = printable(name);
  throw Error("there is no setting \"{}\"; the nearest is {}", quoted, nearest_setting(quoted).name);
}

}  // namespace strata::settings
