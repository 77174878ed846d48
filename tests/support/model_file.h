// A whole GGUF model in memory, which a test may spoil in any way before writing it.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "kernels/formats/format.h"

namespace strata::test {

struct TensorData {
  Format format = Format::F32;
  std::vector<uint64_t> shape;  // contiguous dimension first
  std::vector<uint8_t> bytes;
};

struct ModelFile {
  using Value = std::variant<uint32_t, float, bool, std::string, std::vector<int32_t>, std::vector<uint64_t>,
                             std::vector<std::string>>;

  std::map<std::string, Value> keys;
  std::map<std::string, TensorData> tensors;

  // Several shards are named <stem>-00001-of-0000N.gguf. Returns the path of the first.
  std::filesystem::path write(const std::filesystem::path& path,
                              int shards = 1) const;  // NOLINT(*-nodiscard)
};

// A new, empty folder that is removed with the object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace strata::test
