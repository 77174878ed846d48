#include "engine/settings/store.h"

#include <algorithm>
#include <sstream>
#include <utility>
#include <vector>

#include "engine/base/strings.h"

namespace strata::settings {
namespace {

std::vector<std::string> items_of(std::string_view text) {
  std::vector<std::string> items;
  std::istringstream list(lower_case(text));
  for (std::string item; std::getline(list, item, ',');) items.emplace_back(trimmed(item));
  return items;
}

// A value for each card, with commas between them.
template <class Value>
std::optional<std::vector<Value>> read_by_card(std::string_view text, const auto& store_one) {
  constexpr size_t kMostCards = 8;
  std::vector<Value> values;
  for (const std::string& item : items_of(text)) {
    if (values.size() == kMostCards || !store_one(values.emplace_back(), item)) return std::nullopt;
  }
  return values.empty() ? std::nullopt : std::optional(values);
}

// A wildcard stands for a whole host or port, since "https://shop*" would admit any stranger's shop.
bool is_origin_pattern(std::string_view pattern) {
  constexpr std::string_view kSeparator = "://";
  const size_t scheme = pattern.find(kSeparator);
  if (scheme == 0 || scheme == std::string_view::npos) return pattern == "*";
  if (pattern.ends_with("://*") || pattern.ends_with(":*")) {
    pattern.remove_suffix(1);
  } else if (pattern.ends_with(kSeparator)) {
    return false;
  }
  return pattern.find_first_of("* ") == std::string_view::npos &&
         pattern.find('/', scheme + kSeparator.size()) == std::string_view::npos;
}

}  // namespace

std::optional<std::filesystem::path> read_path(std::string_view text) {
  if (text.empty() || text.find('\0') != std::string_view::npos) return std::nullopt;
  return text;
}

bool store_device(Settings& settings, std::string_view text) {
  using Kind = backend::DeviceChoice::Kind;
  const std::string word = lower_case(text);
  const auto store_ordinal = [](int& ordinal, std::string_view card) {
    constexpr std::string_view kNumbered = "cuda:";
    return card.starts_with(kNumbered) && store(ordinal, read_integer(card.substr(kNumbered.size()), 0, 255));
  };
  backend::DeviceChoice device{word == "auto" ? Kind::automatic : word == "cpu" ? Kind::cpu : Kind::cuda};
  if (device.kind == Kind::cuda && word != "cuda" &&
      !store(device.ordinals, read_by_card<int>(word, store_ordinal)))
    return false;
  settings.backend.device = std::move(device);
  return true;
}

bool store_vram_budgets(Settings& settings, std::string_view text) {
  const auto store_budget = [](std::optional<uint64_t>& bytes, std::string_view item) {
    return store_or_auto(bytes, item, read_size(item));
  };
  return store(settings.backend.vram_budgets, read_by_card<std::optional<uint64_t>>(text, store_budget));
}

bool store_layer_split(Settings& settings, std::string_view text) {
  const auto store_share = [](int& share, std::string_view item) {
    return store(share, read_integer(item, 1, 1000));
  };
  return store(settings.backend.layer_split,
               lower_case(text) == "auto" ? std::vector<int>() : read_by_card<int>(text, store_share));
}

std::optional<backend::CacheLimit> read_cache_limit(std::string_view text) {
  if (lower_case(text) == "auto") return backend::CacheLimit{};
  if (const auto slots = read_integer(text, 0, 1 << 24)) return backend::CacheLimit{.slots = slots};
  if (const auto bytes = read_size(text)) return backend::CacheLimit{.bytes = bytes};
  return std::nullopt;
}

bool store_listen(Settings& settings, std::string_view text) {
  const bool off = lower_case(text) == "off";
  const size_t colon = text.rfind(':');
  const bool address = colon != std::string_view::npos && colon > 0 && printable(text, text.size()) == text &&
                       read_integer(text.substr(colon + 1), 0, 65535);
  if (off || address) settings.listen = off ? "" : text;
  return off || address;
}

bool store_origins(Settings& settings, std::string_view text) {
  const std::vector<std::string> origins = items_of(text);
  const bool off = lower_case(text) == "off";
  if (!off && (origins.empty() || !std::ranges::all_of(origins, is_origin_pattern))) return false;
  settings.allowed_origins = off ? std::vector<std::string>() : origins;
  return true;
}

bool store_sampling(Settings& settings, const char* field, std::string_view text,
                    std::optional<double> value) {
  if (value) settings.requests.sampling[field] = *value;
  if (lower_case(text) != "auto") return value.has_value();
  settings.requests.sampling.erase(field);
  return true;
}

bool store_thinking(Settings& settings, std::string_view text) {
  constexpr std::string_view kEfforts[] = {"minimal", "low", "medium", "high", "xhigh", "max"};
  const std::string word = lower_case(text);
  const bool is_effort = std::ranges::count(kEfforts, word) != 0;
  if (!store_or_auto(settings.requests.thinking, text, is_effort ? true : read_switch(text))) return false;
  settings.requests.reasoning_effort = is_effort ? std::optional(word) : std::nullopt;
  return true;
}

std::optional<backend::KvFormat> read_kv_format(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "f16") return backend::KvFormat::f16;
  if (word == "int8") return backend::KvFormat::int8;
  return std::nullopt;
}

std::optional<uint64_t> read_size_or_off(std::string_view text) {
  return read_switch(text) == false ? 0 : read_size(text);
}

}  // namespace strata::settings
