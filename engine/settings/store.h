// Puts a setting's text into its field. Each store returns false, having changed nothing, for bad text.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "engine/settings/settings.h"
#include "engine/settings/values.h"

namespace strata::settings {

template <class Target, class T>
bool store(Target& target, const std::optional<T>& value) {
  if (value) target = *value;
  return value.has_value();
}

template <class T>
bool store_or_auto(std::optional<T>& target, std::string_view text, const std::optional<T>& value) {
  if (lower_case(text) != "auto") return store(target, value);
  target.reset();
  return true;
}

std::optional<std::filesystem::path> read_path(std::string_view text);

template <std::filesystem::path Settings::*Field>
bool store_path(Settings& settings, std::string_view text) {
  return store(settings.*Field, read_path(text));
}

bool store_device(Settings& settings, std::string_view text);
bool store_vram_budgets(Settings& settings, std::string_view text);
bool store_layer_split(Settings& settings, std::string_view text);
std::optional<backend::CacheLimit> read_cache_limit(std::string_view text);

// Whether the host exists shows only when the daemon binds it.
bool store_listen(Settings& settings, std::string_view text);
bool store_origins(Settings& settings, std::string_view text);
bool store_sampling(Settings& settings, const char* field, std::string_view text,
                    std::optional<double> value);
bool store_thinking(Settings& settings, std::string_view text);
std::optional<backend::KvFormat> read_kv_format(std::string_view text);

// Nothing needs no unit.
std::optional<uint64_t> read_size_or_off(std::string_view text);

template <std::chrono::milliseconds Settings::*Field>
bool store_duration(Settings& settings, std::string_view text) {
  return store(settings.*Field, read_duration(read_switch(text) == false ? "0" : text));
}

template <std::optional<bool> backend::Placement::*Field>
bool store_auto_switch(Settings& settings, std::string_view text) {
  return store_or_auto(settings.backend.placement.*Field, text, read_switch(text));
}

}  // namespace strata::settings
