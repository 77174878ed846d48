// Tells from file names which models a repository or a folder holds, and which one the user means.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strata::gguf {

// One GGUF file or split set.
struct Variant {
  std::string stem;                // Its path without the shard numbers and ".gguf".
  std::string quantisation;        // In capitals, as in "UD-Q4_K_M". Empty if the name has none.
  std::vector<std::string> paths;  // All that its name promises, whether they exist or not.
  bool auxiliary = false;          // A vision tower, an importance matrix, or a drafter of any kind.
  bool draft_layer = false;
  bool tower = false;
};

// Sorted by stem.
std::vector<Variant> find_variants(const std::vector<std::string>& paths, std::string_view repository);

// Those that `wanted` names, in any case: by quantisation, stem or file name. All the models if it is
// empty. An auxiliary file answers only to its own name.
std::vector<Variant> select_variants(const std::vector<Variant>& variants, std::string_view wanted);

// The draft layer that `wanted` names, or any if it is empty. Of several, one that shares the model's
// embedding and output comes first, and then the smallest.
std::optional<Variant> select_draft_layer(const std::vector<Variant>& variants, std::string_view wanted,
                                          const std::function<uint64_t(const Variant&)>& bytes_of);

// The vision tower that `wanted` names, or any if it is empty. Of several, F16 comes first, since that is how
// a tower is held, and then the other floats.
std::optional<Variant> select_tower(const std::vector<Variant>& variants, std::string_view wanted);

// Whether a name has that word, which is in capitals.
bool has_word(std::string_view name, std::string_view word);

// The shortest text that selects `variant` alone.
std::string selector_for(const Variant& variant, const std::vector<Variant>& variants);

}  // namespace strata::gguf
