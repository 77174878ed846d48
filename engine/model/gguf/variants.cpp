#include "engine/model/gguf/variants.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>

namespace strata::gguf {
namespace {

constexpr std::string_view kExtension = ".gguf";
constexpr std::string_view kShardEnding = "-00001-of-00002";
constexpr std::string_view kDrafters[] = {"MTP", "DFLASH", "DSPARK", "EAGLE3"};

using Words = std::vector<std::string>;

std::string capitals(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  return result;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// In capitals. Underscores divide no words, since quantisations have them.
Words words_of(std::string_view name) {
  Words words(1);
  for (const char letter : capitals(name)) {
    if (letter == '-' || letter == '.' || letter == '/') {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  return words;
}

bool is_quantisation(std::string_view word) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"},
      [&](std::string_view kind) {
        return word.size() > kind.size() && word.starts_with(kind) &&
               std::isdigit(static_cast<unsigned char>(word[kind.size()])) != 0;
      });
}

std::string quantisation_of(const Words& words) {
  const auto last = std::find_if(words.rbegin(), words.rend(), is_quantisation);
  if (last == words.rend()) return {};
  return last + 1 != words.rend() && last[1] == "UD" ? "UD-" + *last : *last;
}

bool is_auxiliary(const Variant& variant, std::string_view repository) {
  const std::string name = capitals(variant.stem);
  if (variant.tower) return true;
  if (name.find("IMATRIX") != std::string::npos && variant.quantisation.empty()) return true;
  // Where the repository is called so, such a word within a name is a whole model that includes its drafter.
  const auto is_named_by = [&](std::string_view word) {
    return has_word(name, word) && !has_word(repository, word);
  };
  return is_named_by("DRAFT") || std::ranges::any_of(kDrafters, [&](std::string_view kind) {
           return name.starts_with(kind) || base_name(name).starts_with(kind) || is_named_by(kind);
         });
}

// Takes "-00001-of-00003" off the stem and returns 3; returns 0 if it does not end so.
unsigned remove_shard_ending(std::string& stem) {
  if (stem.size() <= kShardEnding.size()) return 0;
  const std::string ending = stem.substr(stem.size() - kShardEnding.size());
  unsigned number = 0, count = 0;
  std::sscanf(ending.c_str(), "-%5u-of-%5u", &number, &count);
  if (count == 0 || ending != fmt::format("-{:05}-of-{:05}", number, count)) return 0;
  stem.resize(stem.size() - ending.size());
  return count;
}

bool answers_to(const Variant& variant, const std::string& wanted) {
  const auto is_wanted = [&](std::string_view path) {
    return capitals(path) == wanted || capitals(base_name(path)) == wanted;
  };
  if (is_wanted(variant.stem) || std::ranges::any_of(variant.paths, is_wanted)) return true;
  return !variant.auxiliary && (wanted.empty() || wanted == variant.quantisation);
}

// Those of one kind that `wanted` names, or all of that kind.
std::vector<Variant> select_parts(std::vector<Variant> variants, bool Variant::*kind,
                                  std::string_view wanted) {
  const std::string name = capitals(wanted);
  std::erase_if(variants, [&](const Variant& variant) {
    return !(variant.*kind) || !(name.empty() || name == variant.quantisation || answers_to(variant, name));
  });
  return variants;
}

}  // namespace

std::vector<Variant> find_variants(const std::vector<std::string>& paths, std::string_view repository) {
  std::map<std::pair<std::string, unsigned>, Variant> by_name;
  for (const std::string& path : paths) {
    if (!path.ends_with(kExtension) || base_name(path) == kExtension) continue;
    std::string stem = path.substr(0, path.size() - kExtension.size());
    const unsigned shards = remove_shard_ending(stem);
    Variant& variant = by_name[{stem, shards}];
    if (!variant.paths.empty()) continue;
    variant.stem = stem;
    variant.quantisation = quantisation_of(words_of(stem));
    variant.tower = capitals(stem).find("MMPROJ") != std::string::npos;
    variant.auxiliary = is_auxiliary(variant, repository);
    variant.draft_layer = capitals(base_name(stem)).starts_with("MTP-");
    if (shards == 0) variant.paths = {path};
    for (unsigned shard = 1; shard <= shards; ++shard) {
      variant.paths.push_back(fmt::format("{}-{:05}-of-{:05}{}", stem, shard, shards, kExtension));
    }
  }
  std::vector<Variant> variants;
  variants.reserve(by_name.size());
  for (auto& [name, variant] : by_name) variants.push_back(std::move(variant));
  return variants;
}

std::vector<Variant> select_variants(const std::vector<Variant>& variants, std::string_view wanted) {
  std::vector<Variant> selected = variants;
  std::erase_if(selected,
                [name = capitals(wanted)](const Variant& variant) { return !answers_to(variant, name); });
  return selected;
}

std::optional<Variant> select_draft_layer(const std::vector<Variant>& variants, std::string_view wanted,
                                          const std::function<uint64_t(const Variant&)>& bytes_of) {
  const std::vector<Variant> named = select_parts(variants, &Variant::draft_layer, wanted);
  if (named.empty()) return std::nullopt;
  return std::ranges::min(named, {}, [&](const Variant& variant) {
    return std::pair(!has_word(variant.stem, "SHARED"), bytes_of(variant));
  });
}

std::optional<Variant> select_tower(const std::vector<Variant>& variants, std::string_view wanted) {
  static constexpr std::string_view kBestFirst[] = {"F16", "FP16", "BF16", "F32", "FP32", "", "Q8_0"};
  const std::vector<Variant> named = select_parts(variants, &Variant::tower, wanted);
  if (named.empty()) return std::nullopt;
  return std::ranges::min(
      named, {}, [](const Variant& variant) { return std::ranges::find(kBestFirst, variant.quantisation); });
}

bool has_word(std::string_view name, std::string_view word) {
  return std::ranges::count(words_of(name), word) > 0;
}

std::string selector_for(const Variant& variant, const std::vector<Variant>& variants) {
  for (const std::string& selector : {variant.quantisation, variant.stem}) {
    if (!selector.empty() && select_variants(variants, selector).size() == 1) return selector;
  }
  return variant.paths.front();
}

}  // namespace strata::gguf
