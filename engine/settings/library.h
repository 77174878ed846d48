// The models in `models-dir`, and their names. It reads file names and sizes, and no file's contents.
//
// A file in OWNER/REPOSITORY, where `pull` puts it, is called OWNER/REPOSITORY:QUANTISATION. Any other is
// called by its path in the folder, without the shard numbers and ".gguf".
#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strata::settings {

struct LibraryModel {
  std::string name;
  std::vector<std::string> short_names;
  std::vector<std::filesystem::path> files;  // every shard
  std::filesystem::path draft;               // the draft layer in its repository's folder, or empty
  std::filesystem::path mmproj;              // likewise, the vision tower
  uint64_t bytes = 0;
  std::time_t modified = 0;

  [[nodiscard]] const std::filesystem::path& path() const { return files.front(); }
  // By whatever links.
  [[nodiscard]] bool has_shard(const std::filesystem::path& file) const;
};

class Library {
 public:
  // A folder that is missing or unreadable is empty. A model that lacks a shard is left out.
  explicit Library(const std::filesystem::path& folder);

  // Sorted by name.
  [[nodiscard]] std::span<const LibraryModel> models() const { return models_; }

  // Letter case does not matter, nor do Ollama's "hf.co/" and ":latest". The owner or the quantisation may be
  // left out, and the file's name will do. Null if no model has that name, and an Error if several have.
  [[nodiscard]] const LibraryModel* named(std::string_view name) const;
  // The model that has this file as a shard, or null.
  [[nodiscard]] const LibraryModel* with_file(const std::filesystem::path& file) const;

  // The file that a value of the setting `model` means: a path that exists, or else a model's name. An Error
  // that lists the names if it is neither, unless it is plainly a path.
  [[nodiscard]] std::filesystem::path locate(const std::filesystem::path& model) const;

 private:
  std::filesystem::path folder_;
  std::vector<LibraryModel> models_;
};

// OWNER/REPOSITORY, or empty for a file that is in none. `file` counts from the library's folder.
std::filesystem::path repository_of(const std::filesystem::path& file);

// Whether a value of the setting `model` can only be a path.
bool is_plainly_a_path(std::string_view model);

}  // namespace strata::settings
